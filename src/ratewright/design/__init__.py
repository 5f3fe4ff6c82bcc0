"""From a formula and data to coded rows."""
