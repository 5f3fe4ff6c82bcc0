"""Finding bands, groups and interactions from raw columns."""
