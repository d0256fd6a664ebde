"""PyTorch's side, with the model and its loss under `torch.compile`."""

from functools import partial

import torch

from benchmarks import with_pytorch

train = partial(with_pytorch.train, prepare=torch.compile)
softmax_layer = partial(with_pytorch.softmax_layer, prepare=torch.compile)
graves_step = partial(with_pytorch.graves_step, prepare=torch.compile)
tune = partial(with_pytorch.tune, prepare=torch.compile)
infer = partial(with_pytorch.infer, prepare=torch.compile)
