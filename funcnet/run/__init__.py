"""A run folder: making, resuming, loading, sweeping, exporting and reporting."""
