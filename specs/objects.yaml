# Photographs of upright objects.
name: objects
input: {shape: [128, 128], channels: 3, fit: resize}
layers:
  - {op: color, to: yuv}
  - {op: scattering, kind: product, scales: 5}
  # Chrominance is much smaller than the mean, and the default floor would hide it.
  - {op: log, epsilon: 0.0001}
  - {op: linear}
