"""Bridges to Flax and PyTorch."""

from funcnet.interop.flax_layers import from_linen, from_nnx
from funcnet.interop.nnx_module import to_nnx
from funcnet.interop.torch_weights import from_torch

__all__ = ["from_linen", "from_nnx", "from_torch", "to_nnx"]
