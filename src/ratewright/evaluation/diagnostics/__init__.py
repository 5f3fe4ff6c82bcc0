"""The checks that `rw.diagnose` runs. Each is a generator of findings."""
