"""File readers, vocabularies and batching, in NumPy alone."""
