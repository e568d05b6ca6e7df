"""The layers that summarise a field: scattering covariances, and the ratios s21 and s22."""
