"""Ops with parameters: frozen dataclasses of settings with a pure `init` and `apply`."""

from funcnet.layers.base import Layer, LayerError, Params, Pointwise, State, register
from funcnet.layers.basic import Dense, Dropout, Embedding
from funcnet.layers.context import Context
from funcnet.layers.recurrent import GRU, Recurrent
from funcnet.layers.sequential import Sequential
from funcnet.ops.masks import Masked, remask, unmask

__all__ = [
    "GRU",
    "Context",
    "Dense",
    "Dropout",
    "Embedding",
    "Layer",
    "LayerError",
    "Masked",
    "Params",
    "Pointwise",
    "Recurrent",
    "Sequential",
    "State",
    "register",
    "remask",
    "unmask",
]
