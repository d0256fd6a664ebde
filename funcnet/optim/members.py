"""A rule for each member of an ensemble."""

import jax
import jax.numpy as jnp
import optax

from funcnet.util.errors import FuncnetError
from funcnet.util.types import PyTree


def for_each_member(rule: optax.GradientTransformation, members: int) -> optax.GradientTransformation:
    """`rule` as if each member were trained alone, for one that takes norms or shapes of whole arrays."""

    def init(params: PyTree) -> PyTree:
        if any(jnp.shape(array)[:1] != (members,) for array in jax.tree.leaves(params)):
            raise FuncnetError(f"Each array of an ensemble's weights must have its {members} members first.")
        # Step counts stay single, or a rule would take both sides of each branch on them.
        return jax.tree.map(
            lambda x: x[0] if x.ndim == 1 and jnp.issubdtype(x.dtype, jnp.integer) else x,
            jax.vmap(rule.init)(params),
        )

    def update(gradients: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, PyTree]:
        axes = jax.tree.map(lambda x: 0 if jnp.ndim(x) else None, state)
        return jax.vmap(rule.update, (0, axes, 0), (0, axes))(gradients, state, params)

    return optax.GradientTransformation(init, update)
