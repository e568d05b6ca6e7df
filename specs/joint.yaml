# Rigid-motion scattering, spelt out: 209 numbers that a rotation of the image leaves alone.
# `{op: scattering, kind: joint, scales: 4}` stands for the first three layers.
name: joint
input: {shape: [200, 200], fit: resize}
layers:
  - {name: u1, op: spatial, scales: 4, orientations: 8}
  - {name: u2, op: se2, angular_scales: 3}
  - {op: average, from: [input, u1, u2], space: window, angle: true}
  - {op: log}
  - {op: pool, mode: mean, size: global}
