# Statistics of a physical field, from 32 pixels a side: covariances and the ratios s21 and s22.
# For a simulation box, add `boundary: periodic`. For masked data, add `input: {weight: true}`.
name: fields
# This keeps the ratios within about 1% of full resolution, or 5% on small sides that are not
# multiples of 8.
oversampling: 1
layers:
  - {name: covariances, op: covariance, scales: 5, orientations: 4}
  - op: scattering
    from: input
    scales: 5
    orientations: 4
    paths: non_decreasing
    average: global
  - {name: ratios, op: ratios}
  - {op: concat, from: [covariances, ratios]}
