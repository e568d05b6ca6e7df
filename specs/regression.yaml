# Measures a quantity that the texture shows, such as its grain size.
# The images may have any rotation, and any size from 32 pixels.
name: regression
layers:
  - {op: scattering, kind: joint, scales: 5, average: global}
  - {op: log}
  - {op: ridge, kernel: polyharmonic}
