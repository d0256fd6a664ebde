"""The default body for sound and for lines of text."""

from funcnet import layers
from funcnet.layers import Layer


def for_frames(halvings: int, causal: bool, width: int = 128, depth: int = 1) -> list[Layer]:
    """Convolutions, of which the first `halvings` have a stride of 2, and a GRU."""
    body: list[Layer] = []
    for index in range(max(halvings, 2)):
        stride, padding = 2 if index < halvings else 1, "causal" if causal else 2
        convolution = layers.Conv1D(width, 5, stride=stride, padding=padding, bias=False)
        body += [convolution, layers.BatchNorm(), layers.Activation("relu")]
    size, dropout = width * 3 // 2 if causal else width, 0.1 if depth > 1 else 0.0
    recurrent = layers.GRU(size, layers=depth, dropout=dropout, bidirectional=not causal)
    return [*body, layers.Dropout(0.1), recurrent, layers.Dropout(0.1)]
