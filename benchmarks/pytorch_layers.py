"""A problem's layers in PyTorch, each with the library's fastest kernels."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from benchmarks import pytorch_scans

ACTIVATIONS = {
    "identity": lambda x: x,
    "relu": F.relu,
    "gelu": F.gelu,
    "leaky_relu": F.leaky_relu,
    "lecun_tanh": lambda x: 1.7159 * torch.tanh(x * (2 / 3)),
}


def _both_ways_unpacked(cell: nn.LSTM, x, lengths):
    """Twice as fast as packing, which on the CPU gives up the fused kernel."""
    rows, steps = torch.arange(len(x))[:, None], torch.arange(x.shape[1])
    turned = torch.where(steps < lengths, lengths - 1 - steps, steps)

    def read(x, weights):
        zeros = [x.new_zeros(1, len(x), cell.hidden_size)] * 2
        return torch.lstm(x, zeros, weights, True, 1, 0.0, True, False, True)[0]

    forward, backward = cell.all_weights
    return torch.cat([read(x, forward), read(x[rows, turned], backward)[rows, turned]], 2)


class Model(nn.Module):
    """Each method named after a kind of layer makes its weights, and returns its function of `(x, extra)`.

    `extra` holds what a call needs beside: `lengths`, `position`, a `cache`, a `memory` and its `readable`.
    """

    def __init__(self, layers: list, params: dict) -> None:
        super().__init__()
        self.weights, self.cells = nn.ParameterList(), nn.ModuleList()
        self.steps = [
            getattr(self, f"_{kind}")(params.get(name), settings) for name, kind, settings in layers
        ]

    def forward(self, x, extra):
        for step in self.steps:
            x = step(x, extra)
        return x

    def own(self, array: np.ndarray, layout=torch.contiguous_format) -> nn.Parameter:
        self.weights.append(nn.Parameter(torch.tensor(array).contiguous(memory_format=layout)))
        return self.weights[-1]

    def linear(self, *parts: dict):
        weights, bias = (
            self.own(np.concatenate([part[key].T for part in parts])) for key in ("weights", "bias")
        )
        return lambda x: F.linear(x, weights, bias)

    def norm(self, params: dict):
        scale, bias = self.own(params["scale"]), self.own(params["bias"])
        return lambda x: F.layer_norm(x, scale.shape, scale, bias)

    def conv(self, params: dict, same: bool = True, activation: str = "relu"):
        kernel = self.own(params["kernel"].transpose(3, 2, 0, 1), torch.channels_last)
        bias, padding = self.own(params["bias"]), params["kernel"].shape[0] // 2 * same
        return lambda x: ACTIVATIONS[activation](F.conv2d(x, kernel, bias, padding=padding))

    def _embedding(self, params, _):
        self.table = self.own(params["table"])
        return lambda x, _: F.embedding(x, self.table)

    def _tied_output(self, *_):
        return lambda x, _: F.linear(x, self.table)

    def _positions(self, params, _):
        table = self.own(params["table"])
        return lambda x, extra: x + table[extra.get("position", 0) :][: x.shape[1]]

    def _dense(self, params, settings):
        linear = self.linear(params)
        return lambda x, _: ACTIVATIONS[settings["activation"]](linear(x))

    _pooling_head = _dense

    def _activation(self, _, settings):
        return lambda x, _: ACTIVATIONS[settings["function"]](x)

    def _conv2d(self, params, settings):
        conv = self.conv(params, settings["padding"] == "same", settings["activation"])
        return lambda x, _: conv(x)

    def _log_mel(self, _, settings):
        from transformers.audio_utils import mel_filter_bank

        rate, window, hop = (settings[key] for key in ("rate", "window", "hop"))
        filters = mel_filter_bank(window // 2 + 1, settings["bands"], 0, rate / 2, rate, "slaney", "slaney")
        self.register_buffer("filters", torch.tensor(filters, dtype=torch.float32))
        self.register_buffer("hann", torch.hann_window(window))

        def run(x, _):
            spectrum = torch.fft.rfft(F.pad(x, (window - 1, 0)).unfold(1, window, hop) * self.hann)
            return torch.log((spectrum.real**2 + spectrum.imag**2) @ self.filters + settings["floor"])

        return run

    def _batch_norm(self, params, settings):
        self.cells.append(norm := nn.BatchNorm1d(len(params["scale"]), momentum=settings["momentum"]))
        norm.weight.data, norm.bias.data = torch.tensor(params["scale"]), torch.tensor(params["bias"])
        return lambda x, _: norm(x.flatten(0, 1)).view(x.shape)

    def _conv1d(self, params, settings):
        """As an image of one row, since only `conv2d` keeps the channels last."""
        kernel = self.own(params["kernel"].transpose(2, 1, 0)[:, :, None], torch.channels_last)
        how = {"stride": (1, settings["stride"]), "padding": (0, settings["padding"])}
        return lambda x, _: F.conv2d(x[:, None].permute(0, 3, 1, 2), kernel, **how).permute(0, 2, 3, 1)[:, 0]

    def _max_pool(self, *_):
        return lambda x, _: F.max_pool2d(x, 2)

    def _flatten(self, *_):
        return lambda x, _: x.permute(0, 2, 3, 1).flatten(1)

    def _inception(self, params, _):
        one, pooled = self.conv(params["1x1"]), self.conv(params["pool"]["conv2d"])
        pairs = [
            [self.conv(params[size][name]) for name in ("conv2d", "conv2d_1")] for size in ("3x3", "5x5")
        ]
        return lambda x, _: torch.cat(
            [one(x), *(wide(narrow(x)) for narrow, wide in pairs), pooled(F.max_pool2d(x, 3, 1, 1).relu())], 1
        )

    def recurrent(self, kind, params, settings):
        features = len(params["0"]["input_weights"])
        cell = kind(features, settings["size"], batch_first=True, bidirectional=settings["bidirectional"])
        names = {
            "input_weights": "weight_ih",
            "hidden_weights": "weight_hh",
            "input_bias": "bias_ih",
            "hidden_bias": "bias_hh",
        }
        cell.load_state_dict(
            {
                f"{names[key]}_l{way}": torch.tensor(array.T)
                for way, own in params.items()
                for key, array in own.items()
            }
        )
        self.cells.append(cell)

        def run(x, extra):
            if "cache" in extra:  # for single steps the cell is faster than nn.GRU
                h = extra["cache"].get("h", x.new_zeros(len(x), cell.hidden_size))
                extra["cache"]["h"] = h = torch.gru_cell(x[:, 0], h, *cell.all_weights[0])
                return h[:, None]
            if "lengths" not in extra:
                return cell(x)[0]
            if not x.is_cuda:
                return _both_ways_unpacked(cell, x, extra["lengths"][:, None])
            packed = nn.utils.rnn.pack_padded_sequence(x, extra["lengths"], True, False)
            return nn.utils.rnn.pad_packed_sequence(cell(packed)[0], True)[0]

        return run

    def _gru(self, params, settings):
        return self.recurrent(nn.GRU, params, settings)

    def _lstm(self, params, settings):
        return self.recurrent(nn.LSTM, params, settings)

    def _min_gru(self, params, _):
        linear = self.linear(params["0"])

        def run(x, _):
            logit, candidate = linear(x).chunk(2, 2)
            gate = logit.sigmoid()
            return pytorch_scans.fastest(1 - gate, gate * candidate)

        return run

    def _crf(self, params, _):
        self.chain = [self.own(params[name]) for name in ("first", "transitions", "last")]
        return lambda x, _: x

    def _columns(self, params, settings):
        slope, pieces, scale, bias, table, gate = (
            self.own(params[key]) for key in ("slope", "pieces", "wave_scale", "wave_bias", "table", "gate")
        )
        bins, sizes = torch.tensor(settings["bins"]), torch.tensor(settings["categories"]) + 2
        self.register_buffer("edges", torch.arange(float(bins.max())))
        self.register_buffer("typical", (1 - (self.edges + 0.5) / bins[:, None]).clamp(0, 1))
        for name, bounds in zip(("low", "high"), zip(*settings["bounds"], strict=True), strict=True):
            self.register_buffer(name, torch.tensor(bounds))
        self.register_buffer("starts", sizes.cumsum(0) - sizes)

        def run(x, _):
            values = x["values"].clamp(self.low, self.high)[..., None]
            basis = 0.2 * ((x["places"][..., None] - self.edges).clamp(0, 1) - self.typical)
            lines = 0.5 * values * slope + torch.einsum("bnk,nkd->bnd", basis, pieces[:, :-1])
            waves = 0.5 * torch.cos(values * scale + bias)
            return (
                6 * gate * torch.cat([lines, waves, F.embedding(x["ids"] + self.starts, table)], 1)
            ).flatten(1)

        return run

    def attention(self, params, settings, cross: bool):
        norm, parts = self.norm(params["norm"]), params["attention"]
        output, name = self.linear(parts["output"]), len(self.weights)
        query = self.linear(*(parts[key] for key in ("query", "key", "value")[: 1 if cross else 3]))
        read = self.linear(parts["key"], parts["value"]) if cross else None

        def heads(x, count):
            return x.unflatten(2, (count, settings["heads"], -1)).permute(2, 0, 3, 1, 4)

        def to_memory(x, extra):
            # A sentence's beams are the queries of one row, so its keys are neither copied nor reordered.
            if name not in extra["fixed"]:
                extra["fixed"][name] = heads(read(extra["memory"]), 2).contiguous()
            asked = heads(query(norm(x)).view(len(extra["memory"]), -1, x.shape[2]), 1)[0]
            found = F.scaled_dot_product_attention(asked, *extra["fixed"][name], extra["readable"])
            return x + output(found.transpose(1, 2).reshape(x.shape))

        def to_itself(x, extra):
            all_three, cache = heads(query(norm(x)), 3), extra.get("cache")
            known = all_three[1:]
            if cache is not None:
                cache[name] = known = torch.cat([cache[name], known], 3) if name in cache else known
            mask = None if settings["causal"] else extra["readable"]
            found = F.scaled_dot_product_attention(
                all_three[0], *known, mask, is_causal=settings["causal"] and cache is None
            )
            return x + output(found.transpose(1, 2).flatten(2))

        return to_memory if cross else to_itself

    def feed_forward(self, params, settings):
        norm, up, down = self.norm(params["norm"]), self.linear(params["up"]), self.linear(params["down"])
        return lambda x, _: x + down(ACTIVATIONS[settings["activation"]](up(norm(x))))

    def _transformer(self, params, settings):
        steps, norm = [], self.norm(params["norm"])
        for block in (params[f"{n}"] for n in range(settings["layers"])):
            steps += [
                self.attention(block[name], settings, name == "cross")
                for name in ("self", "cross")
                if name in block
            ]
            steps.append(self.feed_forward(block["feed_forward"], settings))

        def run(x, extra):
            for step in steps:
                x = step(x, extra)
            return norm(x)

        return run
