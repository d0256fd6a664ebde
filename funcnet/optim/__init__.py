"""Graves RMSProp, and optimizers by name."""

from funcnet.optim.graves import GravesRMSPropState, graves_rmsprop
from funcnet.optim.named import by_name
from funcnet.optim.schedules import inverse_time_decay
from funcnet.optim.selection import freeze

__all__ = ["GravesRMSPropState", "by_name", "freeze", "graves_rmsprop", "inverse_time_decay"]
