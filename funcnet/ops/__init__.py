"""Pure, jitted functions of arrays."""

from funcnet.ops.arithmetic import clamp, dense, softmax
from funcnet.ops.gru_cell import gru, gru_step
from funcnet.ops.lookup import embed
from funcnet.ops.losses import cross_entropy
from funcnet.ops.masks import Masked
from funcnet.ops.noise import dropout
from funcnet.ops.recurrence import recur, scan

__all__ = [
    "Masked",
    "clamp",
    "cross_entropy",
    "dense",
    "dropout",
    "embed",
    "gru",
    "gru_step",
    "recur",
    "scan",
    "softmax",
]
