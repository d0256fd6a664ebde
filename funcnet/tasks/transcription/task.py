"""The parts of the `transcription` task, put together."""

import dataclasses

import numpy as np

from funcnet.data.finding import find_media
from funcnet.data.images.decoding import is_image
from funcnet.data.labels import Categories
from funcnet.data.media import Medium
from funcnet.data.sound.decoding import is_sound
from funcnet.data.sound.sets import read_sounds
from funcnet.data.sources import Files
from funcnet.data.text.tokenizer import Tokenizer, fitting_unit
from funcnet.layers import Dense, Layer, Sequential
from funcnet.tasks.core.batch import Encoded
from funcnet.tasks.core.examples import Examples, Rows
from funcnet.tasks.core.options import BucketedTraining
from funcnet.tasks.core.pipeline import Pipeline
from funcnet.tasks.core.starting import fit_tokenizer
from funcnet.tasks.core.task import Task, adamw
from funcnet.tasks.sound import bodies, options
from funcnet.tasks.sound.batcher import WindowBatcher
from funcnet.tasks.sound.inputs import LabelledSignals, Signal, SignalInputs
from funcnet.tasks.sound.sound import Sound, measured
from funcnet.tasks.transcription.frames import Frames
from funcnet.tasks.transcription.lines import Lines
from funcnet.tasks.transcription.objective import Transcripts, tidied
from funcnet.tasks.transcription.options import FittedTranscripts, Search, TranscriptData, TranscriptSetup
from funcnet.util.errors import FuncnetError

_COLUMNS = ("text", "transcript", "transcription", "sentence")
_MEDIA = {
    "sound": Medium("recording", is_sound, _COLUMNS, by_folder=False, timed=True),
    "image": Medium("image", is_image, _COLUMNS, by_folder=False),
    None: Medium(
        "file", lambda file: is_sound(file) or is_image(file), _COLUMNS, by_folder=False, timed=True
    ),
}
_ROOM = 2  # frames for each that a transcript needs, in the default model


class Transcribed(LabelledSignals):
    def split_keys(self) -> Rows:
        return {} if self.groups is None else {"groups": self.groups}  # a transcript is no class


def read(files: Files, setup: TranscriptSetup, fitted: FittedTranscripts | None) -> Examples[LabelledSignals]:
    data = setup.data
    found = find_media(files, data, _MEDIA[data.input], labelled=True, training=fitted is None)
    if found is None or (texts := found.labels) is None:
        raise FuncnetError(f"{files.name} has no transcripts. Give a table with the columns file and text.")
    names = [tidied(name, data.lowercase) for name in texts.names]
    codes = np.where(texts.codes < 0, len(names), texts.codes) if data.silence else texts.codes
    found, paths = dataclasses.replace(found, labels=Categories([*names, ""], codes)), found.files
    images = sum(file.path.is_file() and is_image(file) for file in paths[:200])
    if data.input == "image" or (data.input is None and 2 * images > len(paths[:200])):
        return Examples.of(Transcribed.of(files.name, found, Lines(data).read(paths), None))
    sounds = read_sounds(paths, data.rate, data.channel, skip_broken=data.broken == "skip", silence=True)
    return Examples.of(Transcribed.of(files.name, found, *sounds))


def _signal(data: TranscriptData) -> Signal:
    return Lines(data) if data.input == "image" else Sound(data, silence=True)


def fit(
    setup: TranscriptSetup, train: Examples[LabelledSignals]
) -> tuple[TranscriptSetup, FittedTranscripts]:
    raw, data, targets = train.raw, setup.data, train.targets
    assert isinstance(targets, Categories)
    texts = [targets.names[code] for code in targets.codes]
    if not any(texts):
        raise FuncnetError(f"All the transcripts of {train.name} are empty.")
    unit = data.tokens or ("word" if fitting_unit(texts) == "word" else "char")
    blank = Tokenizer(unit, data.lowercase, spacing=unit == "word")
    words = fit_tokenizer(setup, "words", blank, texts, data.max_vocabulary, 1)
    keys = measured(data, raw.rate, raw.signals, train.rows) if raw.rate else {}
    setup = setup.with_data(input="sound" if raw.rate else "image", tokens=unit, **keys)
    frames = raw.signals.rows.lengths[train.rows] / _signal(setup.data).unit
    body = _default_body(frames, words.encode(texts).lengths, data.causal)
    return setup.with_body(lambda: body), FittedTranscripts(words)


def _default_body(frames: np.ndarray, tokens: np.ndarray, causal: bool) -> list[Layer]:
    """With as few frames as leave room for nearly every transcript."""
    room = np.quantile(frames / np.maximum(tokens, 1), 0.02) / _ROOM
    halvings, large = int(np.clip(np.log2(room), 0, 2)), frames.sum() > 2_000_000
    return bodies.for_frames(halvings, causal, *((256, 3) if large else (128, 1)))


def plan(setup: TranscriptSetup, train: Encoded) -> BucketedTraining:
    lengths = train.lengths
    epochs = min(max(8_000_000 / lengths.sum(), 15), 80)
    return setup.training.for_lengths(
        lengths, batch_tokens=16 * lengths.mean(), epochs=epochs, least_steps=1500
    )


def build(setup: TranscriptSetup, fitted: FittedTranscripts) -> Pipeline:
    data, signal, outputs = setup.data, _signal(setup.data), len(fitted.words) - 1
    model = Sequential([*signal.stem(), *data.with_positions(setup.body), Dense(outputs, name="head")])
    inputs = SignalInputs(signal, _MEDIA[data.input], data, model, data.longest)
    frames = Frames(model, inputs.ports, outputs, signal.unit)
    batcher = WindowBatcher(longest=data.longest, cut=frames.windows, join=frames.joined)
    return Pipeline(setup, inputs, model, Transcripts(setup, fitted.words, frames), batcher)


TASK = Task(
    name="transcription",
    read=read,
    fit=fit,
    build=build,
    fitted=FittedTranscripts,
    plan=plan,
    data=TranscriptData,
    training=BucketedTraining,
    decoding=Search,
    default_optimizer=adamw(3e-3, 0.1, clip_norm=1.0),
    scores={"cer": False, "wer": False, "exact_match": True, "loss": False},
    unit="examples",
    of_one_file=options.OF_ONE_FILE,
    overridable=(*options.OVERRIDABLE, "silence"),
    inherited=(*options.INHERITED, "data.ordered", "data.height", "data.tokens", "data.lowercase"),
    exported=("rate",),
)
