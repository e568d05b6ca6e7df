# Handwritten digits.
name: mnist
input: {shape: [28, 28]}
boundary: zero
layers:
  - {op: scattering, scales: 3}
  - {op: normalize, by: sqrt}
  - {op: normalize, by: path_norm}
  - {op: affine_pca}
