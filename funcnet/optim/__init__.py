"""Graves RMSProp, and the optimizers and schedules that configs name."""

from funcnet.optim.graves import GravesRMSPropState, graves_rmsprop
from funcnet.optim.schedules import inverse_time_decay

__all__ = ["GravesRMSPropState", "graves_rmsprop", "inverse_time_decay"]
