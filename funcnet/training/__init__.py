"""The training loop, for any loss function and batches."""

from funcnet.training.fitting import fit
from funcnet.training.loop import Result
from funcnet.training.progress import Record
from funcnet.training.step import LossFunction

__all__ = ["LossFunction", "Record", "Result", "fit"]
