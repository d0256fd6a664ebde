"""How the persistent kernel splits a recurrence over a card."""

from typing import NamedTuple

from funcnet.ops.kernels.recurrent.elementwise import Counts

THREADS = 256  # in a block, as in persistent.cu
_REGISTERS = 255  # of a thread
_TO_MULTIPLY, _TO_GATHER = 35, 45  # registers, by what the compiler needed; a lone block gathers nothing


class Plan(NamedTuple):
    units: int  # in a block
    rows: int  # in a block
    grid: tuple[int, int]  # blocks that share rows, and the most such groups that are on the card at once
    shared_bytes: int


def plan(size: int, counts: Counts, batch: int, multiprocessors: int, shared_bytes: int) -> Plan | None:
    """The fewest blocks whose registers hold the weights, or None if the card's do not."""

    def padded(length: int, slices: int) -> int:
        return -(-length // (4 * slices)) * 4 * slices

    gates, wide = counts.G, padded(size, 1)
    for units in (128, 64, 32, 16, 8):
        blocks, slices = -(-size // units), THREADS // units
        inputs = max(gates * padded(wide, slices), padded(gates * wide, 4 * slices))
        needed = inputs // slices + _TO_MULTIPLY + (_TO_GATHER if blocks > 1 else 0) + 2 * sum(counts)
        if needed > _REGISTERS or units >= max(2 * size, 16) or blocks > multiprocessors:
            continue
        groups, rows, row_bytes = multiprocessors // blocks, 1, 4 * (inputs + THREADS * max(gates, 4) + 16)
        while rows * groups < batch and 2 * rows <= min(slices, shared_bytes // row_bytes):
            rows *= 2
        return Plan(units, rows, (blocks, groups), rows * row_bytes) if row_bytes <= shared_bytes else None
    return None
