"""Ops with parameters: frozen dataclasses of settings with a pure `init` and `apply`."""

from funcnet.layers.attention import Attention
from funcnet.layers.attention_decoder import AttentionDecoder
from funcnet.layers.base import Layer, LayerError, Params, Pointwise, State, register
from funcnet.layers.basic import Activation, Dense, DropConnect, Dropout, Embedding, Softmax, SoftmaxOutput
from funcnet.layers.branches import Inception, Parallel, PooledStages, Residual, SideBranch, side_loss
from funcnet.layers.cells import GRU, LSTM, Elman, Jordan
from funcnet.layers.container import Container, Wiring
from funcnet.layers.context import Context
from funcnet.layers.convolution import Conv1D, Conv2D
from funcnet.layers.linear_cells import LRU, MinGRU
from funcnet.layers.lora import add_lora, merge_lora, outside_lora
from funcnet.layers.normalization import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from funcnet.layers.pooling import AveragePool, FirstStep, GlobalAveragePool, GlobalMaxPool, LastStep, MaxPool
from funcnet.layers.positions import Positions
from funcnet.layers.recurrent import Recurrent
from funcnet.layers.resampling import ConvTranspose1D, ConvTranspose2D, SameSize, Upsample
from funcnet.layers.reshaping import Flatten, Reshape
from funcnet.layers.sequential import Sequential
from funcnet.layers.slstm import SLSTM
from funcnet.layers.sound import LogMel, SpecAugment
from funcnet.layers.tagging import CRF, Characters
from funcnet.layers.transformer import ClassToken, TiedOutput, Transformer
from funcnet.ops.masks import Masked, remask, unmask

__all__ = [
    "CRF",
    "GRU",
    "LRU",
    "LSTM",
    "SLSTM",
    "Activation",
    "Attention",
    "AttentionDecoder",
    "AveragePool",
    "BatchNorm",
    "Characters",
    "ClassToken",
    "Container",
    "Context",
    "Conv1D",
    "Conv2D",
    "ConvTranspose1D",
    "ConvTranspose2D",
    "Dense",
    "DropConnect",
    "Dropout",
    "Elman",
    "Embedding",
    "FirstStep",
    "Flatten",
    "GlobalAveragePool",
    "GlobalMaxPool",
    "GroupNorm",
    "Inception",
    "Jordan",
    "LastStep",
    "Layer",
    "LayerError",
    "LayerNorm",
    "LogMel",
    "Masked",
    "MaxPool",
    "MinGRU",
    "Parallel",
    "Params",
    "Pointwise",
    "PooledStages",
    "Positions",
    "RMSNorm",
    "Recurrent",
    "Reshape",
    "Residual",
    "SameSize",
    "Sequential",
    "SideBranch",
    "Softmax",
    "SoftmaxOutput",
    "SpecAugment",
    "State",
    "TiedOutput",
    "Transformer",
    "Upsample",
    "Wiring",
    "add_lora",
    "merge_lora",
    "outside_lora",
    "register",
    "remask",
    "side_loss",
    "unmask",
]
