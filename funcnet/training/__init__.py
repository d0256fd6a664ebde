"""The training loop, for any loss function and batches."""

from funcnet.training.loop import Result, fit

__all__ = ["Result", "fit"]
