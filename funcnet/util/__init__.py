"""Errors, files, notices, settings and the registry. Nothing here imports JAX."""
