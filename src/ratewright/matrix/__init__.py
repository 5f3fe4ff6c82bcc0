"""Products with a coded design matrix that is never built as an n × p array."""
