"""Comparing, testing and validating fitted models."""
