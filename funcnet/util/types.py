"""Names for the two kinds of value that Python's types cannot describe."""

from typing import Any, TypeAlias

PyTree: TypeAlias = Any
"""Arrays in any nesting that JAX can flatten, as its own manual uses the word."""

Plain: TypeAlias = Any
"""What YAML or JSON holds: text, numbers, truth values, None, and lists and dicts of them."""
