"""The public Python interface, which `scatgraph` re-exports."""
