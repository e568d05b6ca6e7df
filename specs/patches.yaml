# A descriptor of 64x64 patches, of unit norm, pooled over five region sizes.
name: patches
input: {shape: [64, 64]}
layers:
  - op: domain_size_pool
    sizes: [24, 34, 44, 54, 64]
    resize: 16
    layers:
      - {op: scattering, scales: 2, min_order: 1}
      - {op: normalize, by: sqrt}
      - {op: normalize, by: l2}
  - {op: normalize, by: l2}
  - {op: flatten}
