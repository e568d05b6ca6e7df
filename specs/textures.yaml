# The general spec for textures: grey images of any size from 40 pixels, at any rotation,
# and a few of them a class.
name: textures
layers:
  - op: dilations
    factors: [1, 1.26, 1.587, 2, 2.52]
    fit: separate
    layers:
      - {name: s, op: scattering, kind: joint, scales: 4}
      # The mean of the log follows the typical spot, and the log of the mean the strongest.
      - {op: log}
      - {name: mean_of_log, op: pool}
      - {op: pool, from: s}
      - {name: log_of_mean, op: log}
      - {op: concat, from: [mean_of_log, log_of_mean]}
  - {op: affine_pca, dimension: all, soften: 1, whiten: 3}
  - {op: calibrate}
