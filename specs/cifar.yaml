# Translation scattering of small colour images: 3 x 81 maps of 8x8.
name: cifar
input: {shape: [32, 32], channels: 3}
layers:
  - {op: scattering, scales: 2}
