"""PyTorch's side with each call recorded as one CUDA graph, which takes Python out of the loop."""

from functools import partial

import torch

from benchmarks import with_pytorch
from benchmarks.with_pytorch import Work


def _record(work: Work) -> Work:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()  # the libraries set themselves up on a stream's first use, which cannot be recorded
    with torch.cuda.graph(graph, stream=stream):
        result = work()

    def replay(keep_alive=work):  # the graph reads the tensors that `work` holds
        graph.replay()
        return result

    return replay


train = partial(with_pytorch.train, record=_record)
