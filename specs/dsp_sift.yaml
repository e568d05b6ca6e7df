# A SIFT-like descriptor of 64x64 patches, pooled over five region sizes: 128 values that sum to 1.
name: dsp_sift
input: {shape: [64, 64]}
layers:
  - op: domain_size_pool
    sizes: [24, 34, 44, 54, 64]
    resize: 8
    layers:
      - {op: scattering, scales: 1, order: 1, min_order: 1}  # 8 orientations in 4x4 cells
      - {op: normalize, by: l1}
  - {op: normalize, by: l1}
  - {op: flatten}
