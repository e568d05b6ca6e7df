# Labels each pixel with its texture, at any rotation.
# The images may have any size from 16 pixels.
name: segmentation
oversampling: 1
layers:
  - {op: scattering, kind: joint, scales: 3, slant: 1, paths: non_decreasing}
  - {name: texture, op: log}
  # Moduli do not tell bright spots from dark ones, so this branch sees only the bright ones.
  - {op: center, from: input, deviation: 3}
  - {op: relu}
  - {op: scattering, kind: joint, scales: 3, slant: 1, order: 1}
  - {name: highlights, op: log}
  - {op: concat, from: [texture, highlights]}
  - {op: affine_pca, per: position, dimension: all, soften: 20, whiten: 100}
  # Smoothing probabilities, unlike distances, keeps a border from resembling a third class.
  - {op: calibrate, unknown: 0}
  # Two windows of 6.4 pixels. These scales count in the classifier's samples, of 4 pixels each.
  - {op: average, scales: 2}
  - {op: average, scales: 2}
  - {op: resize, size: input}
