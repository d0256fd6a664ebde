"""Arrays, settings and whole models in files."""
