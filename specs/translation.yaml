# Translation scattering of grey images of any size: 417 numbers for each image.
name: translation
layers:
  - {op: scattering, scales: 4, average: global}
