"""Assigning rows to folds and holdouts."""
