"""The module paths of `kymatio.scattering2d`, for programs that import from them."""
