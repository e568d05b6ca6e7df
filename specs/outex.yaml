# Matches rotated views of known surfaces, whatever their brightness and contrast.
name: outex
layers:
  - {op: standardize, per: image}
  - {op: scattering, kind: separable, scales: 5, min_order: 1, angular_order: 0, average: global}
  - {op: normalize, by: sqrt}
  - {op: nearest}
