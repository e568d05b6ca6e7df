# Translation scattering, then scattering along each rotation orbit: 596 invariant numbers.
name: separable
input: {shape: [128, 128], fit: resize}
layers:
  - {op: scattering, kind: separable, scales: 5, average: global}
