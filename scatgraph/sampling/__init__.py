"""Where samples lie, and the linear operators that move between grids."""
