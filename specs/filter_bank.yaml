# The cheapest family: wavelets of 7x7 taps on a cascade of halved images.
name: filter_bank
input: {shape: [128, 128], fit: resize}
layers:
  - {op: scattering, scales: 4, wavelet: filter_bank}
