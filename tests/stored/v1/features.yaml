input: {shape: [16, 16]}
layers:
  - {name: s, op: scattering, scales: 2, orientations: 2}
