# Finds defects in a surface, after fitting on good images only.
# The images may have any size from 24 pixels.
name: defects
layers:
  - {name: u1, op: spatial, scales: 3, orientations: 6, xi: 2.8, slant: 1}
  - {op: average, from: input, scales: 2}
  - {name: brightness, op: log}
  - {op: average, from: u1, scales: 2}
  - {name: energy, op: log, epsilon: 0.1}
  # The outer samples see the mirrored image, to an extent that depends on the image's size.
  - {op: crop, from: [brightness, energy], margin: 1}
  # This removes most of the variation in lighting and focus.
  - {name: centered, op: center, deviation: 50, fraction: 0.85}
  # Windows of 8 and 16 pixels, on one grid.
  - {op: pool, size: 2, stride: 1}
  - {name: fine, op: crop, margin: 1}
  - {name: coarse, op: pool, from: centered, size: 4, stride: 1}
  # The contrast at each scale is not centred, so it reveals a blank frame or a wrong surface.
  - {op: average, from: u1, scales: 2, angle: true}
  - {op: crop, margin: 1}
  - {op: pool, size: 4, stride: 1}
  - {name: contrast, op: log, epsilon: 0.0001}
  - {op: concat, from: [fine, coarse, contrast]}
  - {name: distance, op: mahalanobis, per: position, shrinkage: 0.05}
  - {name: anomaly_score, op: pool, mode: max}
  - {name: anomaly_map, op: resize, from: distance, size: input}
outputs: [anomaly_score, anomaly_map]
