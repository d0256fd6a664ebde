"""Pure, jitted functions of arrays."""

from funcnet.ops.activations import (
    absolute,
    elu,
    gelu,
    identity,
    leaky_relu,
    lecun_tanh,
    log_softmax,
    relu,
    sigmoid,
    silu,
    softmax,
    softplus,
    tanh,
)
from funcnet.ops.arithmetic import add_mul, clamp, dense, dot, mul, norm2
from funcnet.ops.attending import (
    additive_attention,
    attention,
    attention_weights,
    rotary_positions,
    sinusoidal_positions,
)
from funcnet.ops.cells import elman, elman_step, jordan, jordan_step, lstm, lstm_step
from funcnet.ops.convolution import conv1d, conv2d
from funcnet.ops.crf import crf_decode, crf_log_likelihood
from funcnet.ops.ctc import ctc_loss
from funcnet.ops.embedding import embed
from funcnet.ops.gru_cell import gru, gru_gates, gru_interpolate, gru_step
from funcnet.ops.initializers import (
    gaussian,
    glorot_normal,
    glorot_uniform,
    he_normal,
    he_uniform,
    lecun_uniform,
    orthogonal,
    zeros,
)
from funcnet.ops.linear_recurrence import linear_scan
from funcnet.ops.losses import (
    binary_cross_entropy,
    binary_cross_entropy_of_probabilities,
    cross_entropy,
    cross_entropy_of_probabilities,
    cross_entropy_signal,
    huber_loss,
    quantile_loss,
    squared_error,
)
from funcnet.ops.masks import Masked
from funcnet.ops.matrices import (
    col2im,
    from_matrix,
    from_vector,
    group_means,
    im2col,
    split,
    sub_matrices,
    sum_column_groups,
    to_matrix,
    to_vector,
)
from funcnet.ops.mixtures import mixture_density_loss
from funcnet.ops.noise import dropout
from funcnet.ops.normalization import batch_moments, batch_norm, group_norm, layer_norm, rms_norm
from funcnet.ops.pooling import average_pool, global_average_pool, global_max_pool, max_pool
from funcnet.ops.recurrence import recur, scan
from funcnet.ops.resampling import conv_transpose1d, conv_transpose2d, upsample
from funcnet.ops.smoothing import exponential_smoothing
from funcnet.ops.sound import log_mel, spec_augment, spectrogram

__all__ = [
    "Masked",
    "absolute",
    "add_mul",
    "additive_attention",
    "attention",
    "attention_weights",
    "average_pool",
    "batch_moments",
    "batch_norm",
    "binary_cross_entropy",
    "binary_cross_entropy_of_probabilities",
    "clamp",
    "col2im",
    "conv1d",
    "conv2d",
    "conv_transpose1d",
    "conv_transpose2d",
    "crf_decode",
    "crf_log_likelihood",
    "cross_entropy",
    "cross_entropy_of_probabilities",
    "cross_entropy_signal",
    "ctc_loss",
    "dense",
    "dot",
    "dropout",
    "elman",
    "elman_step",
    "elu",
    "embed",
    "exponential_smoothing",
    "from_matrix",
    "from_vector",
    "gaussian",
    "gelu",
    "global_average_pool",
    "global_max_pool",
    "glorot_normal",
    "glorot_uniform",
    "group_means",
    "group_norm",
    "gru",
    "gru_gates",
    "gru_interpolate",
    "gru_step",
    "he_normal",
    "he_uniform",
    "huber_loss",
    "identity",
    "im2col",
    "jordan",
    "jordan_step",
    "layer_norm",
    "leaky_relu",
    "lecun_tanh",
    "lecun_uniform",
    "linear_scan",
    "log_mel",
    "log_softmax",
    "lstm",
    "lstm_step",
    "max_pool",
    "mixture_density_loss",
    "mul",
    "norm2",
    "orthogonal",
    "quantile_loss",
    "recur",
    "relu",
    "rms_norm",
    "rotary_positions",
    "scan",
    "sigmoid",
    "silu",
    "sinusoidal_positions",
    "softmax",
    "softplus",
    "spec_augment",
    "spectrogram",
    "split",
    "squared_error",
    "sub_matrices",
    "sum_column_groups",
    "tanh",
    "to_matrix",
    "to_vector",
    "upsample",
    "zeros",
]
