"""The benchmark's rows. Each is a config for funcnet's own tasks, on made-up data."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

ADAM = {"name": "adam", "learning_rate": 1e-4, "schedule": "constant", "clip_norm": None, "weight_decay": 0}
# Percentiles of the words in the 4,868 training sentences of UD Danish 1.3.
DANISH_LENGTHS = {
    0: 1,
    10: 5,
    20: 8,
    30: 11,
    40: 13,
    50: 16,
    60: 19,
    70: 22,
    80: 27,
    90: 34,
    95: 41,
    99: 54,
    99.9: 80,
    100: 91,
}


@dataclasses.dataclass(frozen=True)
class Case:
    """`kind` names the function that each side has for it. `data` makes the config's `data` in a folder."""

    kind: str
    config: dict = dataclasses.field(default_factory=dict)
    data: Callable[[Path], dict] | None = None
    peers: tuple[str, ...] = ("pytorch", "pytorch_compiled", "pytorch_graph", "flax")
    whole_epoch: bool = False


def text(symbols: int, length: int = 200_000) -> Callable[[Path], dict]:
    def data(folder: Path) -> dict:
        ids = np.random.default_rng(0).permutation(length) % (symbols - 2)
        letters = (chr(0x4E00 + n) if symbols > 100 else chr(48 + n) for n in ids)
        (folder / "text").write_text("\n" + "".join(letters), "utf-8")
        return {"train": str(folder / "text"), "valid": None}

    return data


def images(count: int, side: int, channels: int) -> Callable[[Path], dict]:
    def data(_: Path) -> dict:
        x = np.random.default_rng(0).standard_normal((count, side, side, channels), "f")
        return {"train": {"x": x, "y": np.arange(count) % 10}, "valid": None}

    return data


def sentences(count: int, median: float, words: int, seed: int = 0) -> list[list[str]]:
    """Of log-normal lengths."""
    rng = np.random.default_rng(seed)
    return _of_lengths(np.clip(rng.lognormal(math.log(median), 0.6, count), 1, 8 * median), words, rng)


def _of_lengths(lengths: np.ndarray, words: int, rng: np.random.Generator) -> list[list[str]]:
    """Words follow Zipf's law, as in real text."""
    return [[f"w{n}" for n in (words ** rng.random(round(length))).astype(int)] for length in lengths]


def tagged(count: int) -> Callable[[Path], dict]:
    def data(_: Path) -> dict:
        lengths = np.interp(np.linspace(0, 100, count), *zip(*DANISH_LENGTHS.items(), strict=True))
        rows = _of_lengths(lengths, 15_000, np.random.default_rng(0))
        return {"train": [(row, [f"t{int(word[1:]) % 17}" for word in row]) for row in rows], "valid": None}

    return data


def table(rows: int) -> Callable[[Path], dict]:
    def data(_: Path) -> dict:
        rng = np.random.default_rng(0)
        columns = {f"n{n}": rng.normal(size=rows) for n in range(6)}
        columns |= {
            f"c{n}": np.char.add("c", rng.integers(3 + 3 * n, size=rows).astype(str)) for n in range(8)
        }
        return {
            "train": columns | {"y": rng.integers(2, size=rows)},
            "target": "y",
            "valid": None,
            "embedding_dropout": 0,
        }

    return data


def pairs(_: Path) -> dict:
    lines = [" ".join(f"w{n}" for n in range(start, start + 10)) for start in range(0, 4000, 10)]
    return {"train": list(zip(lines, lines, strict=True)), "valid": None, "tokens": "word"}


def recordings(count: int, seconds: float, letters: int) -> Callable[[Path], dict]:
    """Of one length, so that a peer needs no masks. funcnet has them all the same."""

    def data(folder: Path) -> dict:
        import soundfile

        rng, rows = np.random.default_rng(0), ["file,text"]
        for n in range(count):
            soundfile.write(folder / f"{n}.wav", rng.normal(0, 0.1, round(16_000 * seconds)), 16_000)
            rows.append(f"{n}.wav,{''.join(chr(97 + code) for code in rng.integers(26, size=letters))}")
        (folder / "speech.csv").write_text("\n".join(rows))
        plain = {"spec_augment": False, "speed": 0, "gain": 0, "noise": None}
        return {"train": str(folder / "speech.csv"), "valid": None, **plain}

    return data


def speech(batch: int, seconds: float, letters: int, halvings: int, width: int = 128) -> Case:
    """The default model of `transcription`, without dropout."""
    model: list = []
    for stride in (2, halvings):
        convolution = {"channels": width, "kernel_size": 5, "stride": stride, "padding": 2, "bias": False}
        model += [{"conv1d": convolution}, "batch_norm", {"activation": {"function": "relu"}}]
    model.append({"gru": {"size": width, "bidirectional": True}})
    config = {"task": "transcription", "model": model, "training": {"batch_size": batch}}
    return Case("train", config, recordings(batch, seconds, letters), ("pytorch", "pytorch_compiled"))


def language_model(
    model: list, batch: int, steps: int, symbols: int = 65, kind: str = "train", **more
) -> Case:
    training = {"batch_size": batch, "sequence_length": steps}
    return Case(kind, {"model": model, "training": training}, text(symbols), **more)


def recurrent(cell: str, width: int, batch: int = 64, steps: int = 128, **more) -> Case:
    # torch.compile leaves nn.GRU and nn.LSTM as they are.
    more = {"peers": ("pytorch", "pytorch_graph", "flax")} | more
    return language_model([{"embedding": {"size": 64}}, {cell: {"size": width}}], batch, steps, **more)


def transformer(batch: int, steps: int, width: int = 128, layers: int = 4, **more) -> Case:
    blocks = {"transformer": {"size": width, "layers": layers, "causal": True}}
    return language_model(
        [{"embedding": {"size": width}}, "positions", blocks, "tied_output"], batch, steps, **more
    )


def convolutional(model: list, side: int, channels: int, batch: int = 128) -> Case:
    return Case(
        "train",
        {"task": "arrays", "model": model, "training": {"batch_size": batch}},
        images(max(batch, 128), side, channels),
    )


def tagger(count: int, width: int = 100) -> Case:
    model = [{"embedding": {"size": 64}}, {"lstm": {"size": width, "bidirectional": True}}, "crf"]
    config = {"task": "tagging", "model": model, "training": {"batch_size": 32, "word_dropout": 0}}
    return Case("train", config, tagged(count), ("pytorch",), whole_epoch=True)


def table_model(rows: int, batch: int = 256) -> Case:
    model = [{"dense": {"size": 128, "activation": "relu"}}] * 2
    config = {"task": "table", "model": model, "training": {"batch_size": batch, "members": 1}}
    return Case("train", config, table(rows), ("pytorch", "pytorch_compiled"), whole_epoch=True)


def translation(width: int = 128, layers: int = 3, length: int = 16) -> Case:
    front = [{"embedding": {"size": width}}, "positions"]
    blocks = {"size": width, "layers": layers, "hidden_size": 3 * width, "activation": "relu"}
    model = {
        "encoder": [*front, {"transformer": blocks}],
        "decoder": [*front, {"transformer": blocks | {"causal": True, "memory": "encoder"}}, "tied_output"],
    }
    return Case(
        "beam", {"task": "seq2seq", "model": model, "decoding": {"max_length": length}}, pairs, ("pytorch",)
    )


def conv(channels: int, size: int = 3, padding: str = "same", activation: str = "relu") -> dict:
    return {
        "conv2d": {"channels": channels, "kernel_size": size, "padding": padding, "activation": activation}
    }


_LEAKY = {"activation": {"function": "leaky_relu"}}
EXAMPLE_NET = [
    *(
        conv(20, 5, "valid", "identity"),
        "max_pool",
        _LEAKY,
        conv(40, 3, "valid", "identity"),
        "max_pool",
        _LEAKY,
    ),
    *("flatten", *({"dense": {"size": size, "activation": "lecun_tanh"}} for size in (125, 64))),
]
FOUR_CONVOLUTIONS = [
    conv(32),
    conv(32),
    "max_pool",
    conv(64),
    conv(64),
    "max_pool",
    "flatten",
    {"dense": {"activation": "relu"}},
]
INCEPTION = [conv(24), "max_pool", "inception", "max_pool", "inception", "flatten"]
MINILM, RESNET = "sentence-transformers/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"


def pretrained(kind: str, name: str, *shape: int) -> Case:
    return Case(kind, {"name": name, "shape": shape}, peers=("pytorch", "pytorch_compiled"))


_SCANNERS = ("pytorch", "pytorch_compiled", "pytorch_graph")
_SAMPLERS = {"kind": "sample", "peers": ("pytorch",)}

CASES = {
    **{
        f"gru_lm{suffix}": recurrent("gru", width)
        for suffix, width in (("_128", 128), ("", 256), ("_512", 512))
    },
    "gru_lm_words": recurrent("gru", 256, 32, 64, symbols=10_000),
    **{f"lstm_lm_{width}": recurrent("lstm", width) for width in (128, 256, 512)},
    "lstm_lm_words": recurrent("lstm", 256, 32, 64, symbols=10_000),
    "gru_thin": recurrent("gru", 64, 16, 512),
    "min_gru_lm": recurrent("min_gru", 256, peers=_SCANNERS),
    "min_gru_long": recurrent("min_gru", 256, 4, 4096, peers=_SCANNERS),
    "own_cell": recurrent("peephole_cell", 256, peers=("plain_scan",)),
    "tagger": tagger(4868),
    "speech": speech(16, 2, 4, halvings=2),
    "speech_letters": speech(16, 6, 90, halvings=1),
    "example_net": convolutional(EXAMPLE_NET, 28, 1),
    "four_convolutions": convolutional(FOUR_CONVOLUTIONS, 32, 3),
    "inception": convolutional(INCEPTION, 28, 1),
    "transformer_64": transformer(32, 64),
    "transformer_256": transformer(8, 256),
    "table": table_model(32_768),
    # With fewer rows than cores, the kernels split the work that the devices cannot.
    "small_batch_convolutions": convolutional(FOUR_CONVOLUTIONS, 128, 3, batch=1),
    "small_batch_transformer": transformer(1, 512, 256),
    "tenfold_lstm": recurrent("lstm", 256, 64, 1280),
    "tenfold_convolutions": convolutional(FOUR_CONVOLUTIONS, 32, 3, batch=1280),
    # Not Flax, which would keep all of the scores.
    "tenfold_transformer": transformer(8, 2560, peers=("pytorch", "pytorch_compiled")),
    "tenfold_table": table_model(327_680, 2560),
    "sampling": recurrent("gru", 256, **_SAMPLERS),
    "sampling_transformer": transformer(8, 256, **_SAMPLERS),
    "beam": translation(),
    "minilm_tuning": pretrained("tune", MINILM, 32, 32),
    "minilm_inference": pretrained("infer", MINILM, 32, 32),
    "resnet_tuning": pretrained("tune", RESNET, 16, 224, 224, 3),
    "resnet_inference": pretrained("infer", RESNET, 8, 224, 224, 3),
    "softmax_layer": Case("softmax_layer", peers=("pytorch", "pytorch_compiled", "flax")),
    "graves_step": Case("graves_step", peers=("pytorch", "pytorch_compiled", "flax")),
    "trainer": recurrent("gru", 256, kind="trainer", peers=("bare_step",)),
}
