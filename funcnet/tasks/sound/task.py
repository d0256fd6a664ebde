"""The parts of the `audio_classification` task, put together."""

import dataclasses
import math

import numpy as np

from funcnet.data.finding import find_media
from funcnet.data.media import Medium
from funcnet.data.sound.decoding import is_sound
from funcnet.data.sound.sets import read_sounds
from funcnet.data.sources import Files
from funcnet.layers import Sequential
from funcnet.tasks.core.batch import Encoded
from funcnet.tasks.core.examples import Examples, LabelData
from funcnet.tasks.core.layers import Ordering, PoolingHead
from funcnet.tasks.core.objectives import Classes
from funcnet.tasks.core.options import BucketedTraining, LabelTraining, Threshold
from funcnet.tasks.core.pipeline import Pipeline
from funcnet.tasks.core.setup import Layers, Setup
from funcnet.tasks.core.task import Task, adamw
from funcnet.tasks.sound import bodies, options
from funcnet.tasks.sound.batcher import WindowBatcher
from funcnet.tasks.sound.inputs import LabelledSignals, SignalInputs
from funcnet.tasks.sound.sound import Sound, measured
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import option

RECORDINGS = Medium("recording", is_sound, timed=True)


@dataclasses.dataclass(frozen=True)
class SoundData(Ordering, options.SoundOptions, LabelData):
    silence: bool = option(False, "true reads a file of digital silence like any other, and not as broken")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_sound_options()


@dataclasses.dataclass(frozen=True)
class SoundTraining(BucketedTraining, LabelTraining):
    needed_to_load = ("members",)


@dataclasses.dataclass(frozen=True)
class FittedSounds:
    objective: Classes


SoundSetup = Setup[SoundData, SoundTraining, Threshold, Layers]


def read(files: Files, setup: SoundSetup, fitted: FittedSounds | None) -> Examples[LabelledSignals]:
    data = setup.data
    found = find_media(files, data, RECORDINGS, labelled=True, training=fitted is None)
    if found is None or found.labels is None:
        raise FuncnetError(
            f"{files.name} holds no recordings. Give a folder with a folder of WAV, FLAC, Ogg or MP3 files "
            "for each class, or a table of their names and labels."
        )
    found = dataclasses.replace(found, labels=data.labels(found.labels, fitted and fitted.objective))
    sounds = read_sounds(
        found.files, data.rate, data.channel, skip_broken=data.broken == "skip", silence=data.silence
    )
    return Examples.of(LabelledSignals.of(files.name, found, *sounds))


def fit(setup: SoundSetup, train: Examples[LabelledSignals]) -> tuple[SoundSetup, FittedSounds]:
    raw, objective = train.raw, Classes.fit(train.targets, setup.data.positive)
    assert raw.rate is not None
    setup = setup.with_data(**measured(setup.data, raw.rate, raw.signals, train.rows))
    data = setup.data
    frames = min(np.median(raw.signals.rows.lengths[train.rows]) / data.samples(data.hop), data.longest)
    halvings = int(np.clip(math.log2(frames / 10), 1, 4))
    return setup.with_body(lambda: bodies.for_frames(halvings, data.causal)), FittedSounds(objective)


def plan(setup: SoundSetup, train: Encoded) -> SoundTraining:
    lengths = np.minimum(train.lengths, setup.data.longest)
    tokens = int(train.lengths.sum())
    epochs = min(max(12_000_000 / tokens, 10), 60)
    return (
        dataclasses.replace(setup.training, members=setup.training.members or 1)
        .for_lengths(lengths, batch_tokens=min(32 * lengths.mean(), 24_000), epochs=epochs, least_steps=400)
        .with_most_folds(2 if tokens * epochs < 3_000_000 else 1)
    )


def build(setup: SoundSetup, fitted: FittedSounds) -> Pipeline:
    data, objective = setup.data, fitted.objective.bind(setup)
    sound = Sound(data, data.silence)
    model = Sequential(
        [*sound.stem(), *data.with_positions(setup.body), PoolingHead(objective.outputs, name="head")]
    )
    inputs = SignalInputs(sound, RECORDINGS, data, model, data.longest, fills=True)
    return Pipeline(setup, inputs, model, objective, WindowBatcher(longest=data.longest))


TASK = Task(
    name="audio_classification",
    read=read,
    fit=fit,
    build=build,
    fitted=FittedSounds,
    plan=plan,
    data=SoundData,
    training=SoundTraining,
    default_optimizer=adamw(3e-3, 0.1, clip_norm=1.0),
    unit="recordings",
    of_one_file=options.OF_ONE_FILE,
    overridable=(*options.OVERRIDABLE, "rename_labels", "silence"),
    inherited=(*options.INHERITED, "data.ordered", "training.members"),
    exported=("rate", "max_seconds"),
)
