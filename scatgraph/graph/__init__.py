"""The layer graph: what each layer computes, on which grids, under which labels."""
