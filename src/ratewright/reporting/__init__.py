"""One HTML file that shows a model to its reviewer."""
