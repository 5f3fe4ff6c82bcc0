"""Errors, array and column types, binning, display and progress."""
