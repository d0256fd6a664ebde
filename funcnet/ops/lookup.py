"""The input of a recurrence that is fused with its embedding."""

from typing import NamedTuple

from jax import Array


class Lookup(NamedTuple):
    """`embed(table, ids)`, not yet carried out, so that a product can go to the table in its place."""

    table: Array
    ids: Array
