# The first two layers of Zeiler and Fergus's network, made separable: Table 6.1 of Sifre's thesis.
# The weights start random. The local contrast normalisation after each pooling is omitted.
name: zf_separable
input: {shape: [224, 224], channels: 3, fit: resize}
layers:
  # 1,740 weights; `multiplier: 8` has 3,480, and a dense `conv` 14,112.
  - {name: conv1, op: separable_conv, out_channels: 96, multiplier: 4, kernel: 7, stride: 2, padding: 1, bias: false}
  - {op: relu}
  - {op: pool, mode: max, size: 3, stride: 2}
  # 107,904 weights; `multiplier: 8` has 215,808, and a dense `conv` 614,400.
  - {name: conv2, op: separable_conv, out_channels: 256, multiplier: 4, kernel: 5, stride: 2, bias: false}
  - {op: relu}
  - {op: pool, mode: max, size: 3, stride: 2}
