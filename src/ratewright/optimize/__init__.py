"""Maximum-likelihood estimation by Newton's method, from sums over coded rows. Start at `solver`."""
