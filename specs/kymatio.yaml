# The numbers of Kymatio's Scattering2D(J=2, shape=(32, 32), L=8).
name: kymatio
input: {shape: [32, 32], channels: 3}
convention: kymatio
layers:
  - {op: scattering, scales: 2}
