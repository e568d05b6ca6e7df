"""The step IR: what a network computes, independent of any back end."""
