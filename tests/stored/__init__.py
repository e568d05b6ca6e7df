"""Files that released versions of scatgraph wrote, which must keep opening."""
