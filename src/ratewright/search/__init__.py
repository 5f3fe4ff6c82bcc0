"""Stepwise and automatic model search."""
