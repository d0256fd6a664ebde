"""A package, so that one of the same name that a dependency installs cannot hide it."""
