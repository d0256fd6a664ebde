"""The parts of the `language_model` task, put together."""

from funcnet import layers
from funcnet.data.text.subword_vocabulary import LearntSubwords, PretrainedSubwords, vocabulary_from_json
from funcnet.data.text.tokens import UNKNOWN, Vocabulary
from funcnet.layers.container import walk
from funcnet.serialization.formats import VOCABULARY_FILE
from funcnet.tasks.core.layers import with_token_head
from funcnet.tasks.core.pipeline import Pipeline
from funcnet.tasks.core.task import FittedFile, Task
from funcnet.tasks.core.writers import LineWriter
from funcnet.tasks.language_model.batcher import WindowBatcher
from funcnet.tasks.language_model.inputs import (
    Text,
    TokenInputs,
    drop_copied_stretches,
    read_text,
    split_text,
)
from funcnet.tasks.language_model.objective import NextToken
from funcnet.tasks.language_model.options import TextData, TextSetup, TextTraining
from funcnet.util.errors import FuncnetError, SettingError


def fit(setup: TextSetup, train: Text) -> tuple[TextSetup, Vocabulary]:
    """An earlier run's subwords stay as they are. Its characters or words get the new ones after them."""
    data, found = setup.data, setup.start and setup.start.fitted
    if isinstance(found, PretrainedSubwords) and data.tokens != "subword":
        raise SettingError(
            "data.tokens", "must be subword, as a pretrained model has a tokenizer of its own."
        )
    earlier = found if isinstance(found, Vocabulary) and found.unit == data.tokens else None
    if data.tokens == "subword":
        return setup, earlier or LearntSubwords.learn(train.corpus, data.max_vocabulary)
    min_count = data.min_count or (1 if data.tokens == "char" else 2)
    own = Vocabulary.fit(data.tokens, train.corpus.counts(), min_count, data.max_vocabulary or 20_000)
    if len(vocabulary := own if earlier is None else earlier.extended(own)) == 1:
        raise FuncnetError(f"No token of {train.name} occurs {min_count} times. Lower data.min_count.")
    return setup, vocabulary


def build(setup: TextSetup, vocabulary: Vocabulary) -> Pipeline:
    model = with_token_head(setup.body, len(vocabulary))
    windowed = any(isinstance(layer, layers.Attention | layers.Positions) for _, layer in walk(model))
    if windowed and setup.data.state == "carry":
        raise SettingError("model", "attention and positions end with each window. Set data.state to reset.")
    setup = setup.with_data(state=setup.data.state or ("reset" if windowed else "carry"))
    inputs, carries = TokenInputs(setup, vocabulary, model), setup.data.state == "carry"
    batcher = WindowBatcher(model, inputs.window, carries)
    writer = LineWriter("{loss:.6f}\t{perplexity:.4f}\t{count}".format_map)
    return Pipeline(
        setup, inputs, model, NextToken(setup, inputs, windowed), batcher, writer, carries=carries
    )


TASK: Task[TextSetup, Text, Vocabulary] = Task(
    name="language_model",
    read=read_text,
    fit=fit,
    build=build,
    fitted=FittedFile(VOCABULARY_FILE, lambda vocabulary: vocabulary.to_json(), vocabulary_from_json),
    split=split_text,
    drop_copies=drop_copied_stretches,
    reads_by_fitted=False,
    plan=lambda setup, train: setup.training,
    stand_in=lambda setup: (setup, Vocabulary(setup.data.tokens, (UNKNOWN,))),
    data=TextData,
    training=TextTraining,
    decoding=None,
    default_model=[{"embedding": {"size": 64}}, {"gru": {"size": 256}}, {"dropout": {"rate": 0.15}}],
    default_optimizer={},
    scores=dict.fromkeys(NextToken.monitors, False),
    unit="tokens",
    of_one_file=("encoding",),
    inherited=("data.tokens", "training.sequence_length"),
)
