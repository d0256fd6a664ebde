"""PyTorch's side, with the model and its loss under `torch.compile`."""

from functools import partial

import torch

from benchmarks import with_pytorch

train = partial(with_pytorch.train, prepare=torch.compile)
