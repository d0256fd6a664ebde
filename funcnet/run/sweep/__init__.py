"""Training many settings into one folder, as a grid or a search, and ranking the runs."""
