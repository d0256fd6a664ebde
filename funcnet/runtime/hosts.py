"""Several processes that train one model, on `jax.distributed`. The first of them leads."""

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from funcnet.util.errors import FuncnetError, JointError
from funcnet.util.types import Plain, PyTree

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
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    try:
        jax.distributed.initialize(
            address,
            processes,
            process_id,
            initialization_timeout=_JOINING_SECONDS,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
            coordinator_bind_address=address if local else None,
            # A launcher's variables would still pick one GPU for the process, or fail to be read.
            cluster_detection_method="deactivate" if None not in (address, processes, process_id) else None,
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


def global_devices(devices: list[jax.Device]) -> list[jax.Device]:
    """The devices of all processes, if these are this one's."""
    return jax.devices(devices[0].platform) if are_several() else devices


def gather(value: Plain) -> list[Plain]:
    """Each process's `value`, which JSON must hold. All must call it at the same point."""
    if not are_several():
        return [value]
    own = json.dumps(value).encode()
    size = 1 << int(_exchange(np.array(len(own), np.int32)).max()).bit_length()  # few shapes to compile
    return [json.loads(row.tobytes()) for row in _exchange(np.frombuffer(own.ljust(size), np.uint8))]


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """If this fails in any process, all stop and say why. It must not itself talk to the others."""
    try:
        yield
    except FuncnetError as error:
        if not are_several():
            raise
        gather(str(error))
        raise JointError(str(error)) from error
    for index, message in enumerate(gather(None)):
        if message is not None:
            raise JointError(f"Process {index} stopped: {message}")


def leave() -> None:
    """Wait for the others to leave too. JAX aborts those that outlive the leader."""
    jax.distributed.shutdown()


def connect(mesh: Mesh) -> None:
    """Link the devices now. At their first sum they would wait only 30 seconds for a slower compiler."""
    if are_several():
        gather("ready")
        sharding = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
        _for_all(jax.make_array_from_callback((mesh.size,), sharding, lambda _: np.zeros(1, "f")), _same)


def leaders(tree: PyTree) -> PyTree:
    """The leader's arrays in place of each process's own."""
    if not are_several():
        return tree
    arrays, structure = jax.tree.flatten(jax.tree.map(np.asarray, tree))
    sent = _exchange(np.frombuffer(b"".join(array.tobytes() for array in arrays), np.uint8), _first)
    parts = np.split(sent, np.cumsum([array.nbytes for array in arrays]))
    return jax.tree.unflatten(
        structure,
        [part.copy().view(like.dtype).reshape(like.shape) for part, like in zip(parts, arrays, strict=False)],
    )


def whole(array: ArrayLike) -> np.ndarray:
    """A copy on the host, of an array whose rows may lie with several processes."""
    if isinstance(array, Array) and not (array.is_fully_addressable or array.is_fully_replicated):
        return _for_all(array, _same)
    return np.array(array)


def _same(array: Array) -> Array:
    return array


def _first(array: Array) -> Array:
    return array[0]


def _exchange(own: np.ndarray, pick: Callable[[Array], Array] = _same) -> np.ndarray:
    """`pick` of all processes' arrays, stacked. JAX's own helpers need as many devices in each process."""
    mesh = Mesh([jax.local_devices(index)[0] for index in range(jax.process_count())], ("process",))
    sharding = NamedSharding(mesh, PartitionSpec("process"))
    return _for_all(
        jax.make_array_from_callback((mesh.size, *own.shape), sharding, lambda _: own[None]), pick
    )


def _for_all(array: Any, pick: Callable[[Array], Array]) -> np.ndarray:
    return np.array(jax.jit(pick, out_shardings=NamedSharding(array.sharding.mesh, PartitionSpec()))(array))
