"""Matrix factorisations and covariances, behind interfaces that do not assume dense storage."""
