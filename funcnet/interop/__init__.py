"""Bridges to Flax, PyTorch and pretrained models."""

from funcnet.interop.flax_layers import from_linen, from_nnx
from funcnet.interop.hf.models import from_gpt2, from_pretrained
from funcnet.interop.nnx_export import to_nnx
from funcnet.interop.torch_weights import from_torch

__all__ = ["from_gpt2", "from_linen", "from_nnx", "from_pretrained", "from_torch", "to_nnx"]
