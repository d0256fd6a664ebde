"""Sets of recordings: files at any rates, or arrays with their rates."""

import contextlib
from collections.abc import Sequence

import numpy as np

from funcnet.data.labels import some_of
from funcnet.data.signals import Signals, read_signals
from funcnet.data.sound.decoding import Converter, decode, not_empty, rate_of
from funcnet.data.sources import InputFile
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError

_HIGHEST_DEFAULT = 16_000


def read_sounds(
    files: Sequence[InputFile], rate: int | None, channel: int | None, *, skip_broken: bool, silence: bool
) -> tuple[Signals, int]:
    """At `rate`, or else the files' usual one. Without `silence`, a silent file is broken."""
    rates = {}
    for file in files:
        with contextlib.suppress(ValueError, FuncnetError):  # decoding names it
            rates[file.name] = rate_of(file)
    usual = int(np.quantile(list(rates.values()) or [_HIGHEST_DEFAULT], 0.5, method="lower"))
    chosen = rate or min(usual, _HIGHEST_DEFAULT)
    if low := [name for name, own in rates.items() if own < 0.75 * chosen]:
        message = (
            "%d recording(s) have a lower rate than the model's %d Hz (data.rate), and lack its highs: %s"
        )
        log.warning(message, len(low), chosen, some_of(low, 3))

    def one(file: InputFile) -> np.ndarray:
        return _audible(decode(file, chosen, channel), silence)

    return read_signals(files, one, "recording", skip_broken), chosen


def _audible(samples: np.ndarray, silence: bool) -> np.ndarray:
    if not silence and not samples.any():
        raise ValueError("it is silent, or its channels cancel; data.silence=true reads it all the same")
    return samples


def given_sounds(given: object, rate: int, channel: int | None, *, silence: bool) -> Signals:
    """From a pair of samples and their rate, as `soundfile.read` gives, or a list of such."""
    pairs, arrays = [given] if _is_pair(given) else given, []
    if not isinstance(pairs, list | tuple) or not all(map(_is_pair, pairs)):
        raise FuncnetError("Give sound as paths, or as pairs of an array and its rate: [(samples, 16000)].")
    for place, (samples, own) in enumerate(pairs):
        try:
            converted = Converter(own, rate, channel)(np.asarray(samples), last=True)
            arrays.append(_audible(not_empty(converted), silence))
        except ValueError as error:
            raise FuncnetError(f"Cannot read recording {place}: {error}.") from error
    return Signals.of(arrays)


def _is_pair(value: object) -> bool:
    return (
        isinstance(value, list | tuple) and len(value) == 2 and isinstance(value[1], int | float | np.number)
    )
