"""Bridges to Flax, PyTorch and pretrained GPT-2 models."""

from funcnet.interop.flax_layers import from_linen, from_nnx
from funcnet.interop.hf.gpt2 import from_gpt2
from funcnet.interop.nnx_export import to_nnx
from funcnet.interop.torch_weights import from_torch

__all__ = ["from_gpt2", "from_linen", "from_nnx", "from_torch", "to_nnx"]
