"""The `Scattering2D` classes, under the names that Kymatio defines them with."""
