# Filters in space and angle but keeps the orientations, for objects that stand upright.
name: product
input: {shape: [128, 128], channels: 3, fit: resize}
layers:
  - {op: scattering, kind: product, scales: 5}
