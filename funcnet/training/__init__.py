"""The training loop, for any loss function and batches."""

from funcnet.training.fitting import fit
from funcnet.training.gradient import LossFunction
from funcnet.training.loop import Result
from funcnet.training.records import Record

__all__ = ["LossFunction", "Record", "Result", "fit"]
