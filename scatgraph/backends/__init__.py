"""Back ends, each of which compiles a step graph to an executable."""
