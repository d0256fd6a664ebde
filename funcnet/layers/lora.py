"""Low-rank adaptation (Hu et al., 2021), as a transformation of a model's parameters."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from funcnet import ops
from funcnet.layers.attention import Attention
from funcnet.layers.base import Layer, Params
from funcnet.layers.basic import ADAPTER, Dense
from funcnet.layers.container import branch_at, walk
from funcnet.layers.context import key_for
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import is_under, require_whole


def add_lora(
    model: Layer, params: Params, key: Array, *, rank: int = 8, paths: str | Sequence[str] = "*"
) -> Params:
    """`params` with `lora/down` and `lora/up` beside the weights of each dense layer or attention projection.

    The layer then adds `x @ down @ up`, which starts at 0. `paths` chooses layers, as for `optim.freeze`.
    """
    require_whole("rank", rank, 1)
    params, patterns = jax.tree.map(lambda x: x, params), [paths] if isinstance(paths, str) else paths
    places = [path for path, layer in walk(model) if isinstance(layer, Dense)]
    for path, layer in walk(model):
        if isinstance(layer, Attention):
            places += [(*path, name) for name in ("query", "key", "value", "output")]
    chosen = [path for path in places if any(is_under("/".join(path), pattern) for pattern in patterns)]
    if not chosen:
        raise FuncnetError(f"LoRA needs a dense or attention layer, but there is none at {list(patterns)}.")
    for path in chosen:
        own = branch_at(params, path)
        if ADAPTER in own:
            raise FuncnetError(f"'{'/'.join(path)}' has LoRA's weights already. Merge them first.")
        (inputs, outputs), dtype = own["weights"].shape, own["weights"].dtype
        down = ops.lecun_uniform(key_for(key, "/".join(path)), (inputs, rank), dtype)
        own[ADAPTER] = {"down": down, "up": jnp.zeros((rank, outputs), dtype)}
    return params


def merge_lora(params: Params) -> Params:
    """Parameters without adapters that give the same outputs."""
    own: Params = {
        name: merge_lora(part) if isinstance(part, dict) else part for name, part in params.items()
    }
    if "weights" in own and ADAPTER in own:
        adapter = own.pop(ADAPTER)
        own["weights"] = own["weights"] + jnp.matmul(adapter["down"], adapter["up"], precision="highest")
    return own


def outside_lora(params: Params) -> list[str]:
    """The paths of all arrays but the adapters', for `optim.freeze`."""
    paths = (
        jax.tree_util.keystr(at, simple=True, separator="/") for at, _ in jax.tree.leaves_with_path(params)
    )
    return [path for path in paths if path.split("/")[-2:-1] != [ADAPTER]]
