"""Chunked datasets, threads, compilation and spilling to disk."""
