"""Formula syntax, term algebra and the arithmetic inside calls."""
