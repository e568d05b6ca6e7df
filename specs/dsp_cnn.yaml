# A trainable convolutional network on 64x64 colour patches, pooled over three region sizes.
# The weights start random, and all sizes share them.
name: dsp_cnn
input: {shape: [64, 64], channels: 3}
layers:
  - name: dsp
    op: domain_size_pool
    sizes: [32, 46, 64]
    layers:
      - {name: conv1, op: conv, out_channels: 16, kernel: 5, padding: same}
      - {op: relu}
      - {op: pool, mode: max, size: 3, stride: 2}
      - {name: conv2, op: conv, out_channels: 32, padding: same}
      - {op: relu}
      - {op: pool, mode: max, size: 3, stride: 2}
  - {op: flatten}
