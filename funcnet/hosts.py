"""Several processes that train one model, on `jax.distributed`. The first of them leads."""

import json
from typing import Any

import jax
import numpy as np

from funcnet.errors import FuncnetError

_HEARTBEAT_SECONDS = 30  # JAX's own 100 keeps the others waiting that long for one that has gone silent
_JOINING_SECONDS = 300


def join(coordinator: str, processes: int | None, process_id: int | None) -> None:
    """Meet the other processes at `HOST:PORT`, or with `auto` as SLURM or Open MPI has arranged."""
    if processes is not None and process_id is not None and not 0 <= process_id < processes:
        raise FuncnetError(f"--process-id must be from 0 to {processes - 1}, but is {process_id}.")
    address = None if coordinator == "auto" else coordinator
    if address is not None and not address.rpartition(":")[2].isdecimal():
        raise FuncnetError(f"--coordinator must be auto or HOST:PORT, but is {coordinator!r}.")
    # JAX would listen on every interface, even for processes that all run here.
    local = address is not None and address.rpartition(":")[0] in ("localhost", "127.0.0.1", "[::1]")
    try:
        jax.distributed.initialize(
            address,
            processes,
            process_id,
            initialization_timeout=_JOINING_SECONDS,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
            coordinator_bind_address=address if local else None,
        )
    except ValueError as error:
        raise FuncnetError(
            f"Cannot tell where the other processes are ({error}) Outside SLURM and Open MPI, give "
            "--coordinator HOST:PORT, --processes and --process-id."
        ) from error


def are_several() -> bool:
    return jax.distributed.is_initialized() and jax.process_count() > 1


def leads() -> bool:
    return not are_several() or jax.process_index() == 0


def everyones(devices: list[jax.Device]) -> list[jax.Device]:
    """The devices of all processes, if these are this one's."""
    return jax.devices(devices[0].platform) if are_several() else devices


def gather(value: Any) -> list[Any]:
    """Each process's `value`, which JSON must hold. All must call it at the same point."""
    if not are_several():
        return [value]
    from jax.experimental.multihost_utils import process_allgather

    own = json.dumps(value).encode()
    size = 1 << int(process_allgather(np.int32(len(own))).max()).bit_length()  # few shapes to compile
    return [json.loads(row.tobytes()) for row in process_allgather(np.frombuffer(own.ljust(size), np.uint8))]


def leaders(tree: Any) -> Any:
    """The leader's arrays in place of each process's own."""
    if not are_several():
        return tree
    from jax.experimental.multihost_utils import broadcast_one_to_all

    return jax.tree.map(lambda own, sent: np.asarray(sent, own.dtype), tree, broadcast_one_to_all(tree))


def whole(array: Any) -> np.ndarray:
    """A copy on the host, of an array whose rows may lie with several processes."""
    if isinstance(array, jax.Array) and not (array.is_fully_addressable or array.is_fully_replicated):
        from jax.experimental.multihost_utils import process_allgather

        array = process_allgather(array, tiled=True)
    return np.array(array)
