"""Specification, fitting, inference and saving."""
