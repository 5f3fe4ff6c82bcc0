"""Reading frames and files as batches of columns, and writing files atomically."""
