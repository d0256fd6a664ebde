"""What must hold for every task on sentences."""

import pytest

import funcnet
from funcnet.run.reading import read_config
from funcnet.tasks.core.fitted import prepare
from tests.saved_runs.make import HERE, RUNS
from tests.support import assert_identical

each_task = pytest.mark.parametrize("task", ["text_classification", "tagging", "seq2seq"])
UNSEEN = {"text_classification": "tame\tzebra\n", "tagging": "zebra\tO\n", "seq2seq": "zebra\tzebra\n"}


def config_of(task, **data):
    name, keys, model = RUNS[task]
    training = {"steps": 12, "batch_size": 7, "checkpoint_every": 7, "validate_every": 100, "report": False}
    data = {"train": str(HERE / "v1/data" / name), **keys, **data}
    return {"task": task, "data": data, "model": model, "training": training}


@each_task
def test_held_out_words_stay_out_of_the_vocabulary(task, tmp_path):
    (other := tmp_path / "other.txt").write_text(UNSEEN[task])
    config = read_config(config_of(task, valid=str(other), test=str(other)))
    prepare(config.parts, config.setup)[0].save(tmp_path)
    assert "fox" in (saved := (tmp_path / "preprocessing.json").read_text()) and "zebra" not in saved


@pytest.mark.slow
@each_task
def test_a_resumed_run_is_the_unbroken_one_and_scores_alike_in_any_batches(task, tmp_path):
    whole = funcnet.train(config_of(task, valid=None), out=tmp_path, progress=False)
    max(tmp_path.glob("checkpoints/*")).unlink()
    assert_identical(funcnet.train(out=tmp_path, resume=True, progress=False).params, whole.params)
    one, other = (whole.evaluate(whole.config.data.train, batch_size=size) for size in (7, None))
    assert (one["count"], one["loss"]) == (other["count"], pytest.approx(other["loss"], 1e-5))


@pytest.mark.slow
def test_fine_tuning_keeps_common_positions_and_names_other_settings(book, caplog):
    keys = ["data.train=book.txt", "data.valid=null", "training.steps=1", "training.report=false"]
    model = (
        "model=[embedding: {size: 4}, positions, transformer: {size: 4, layers: 1, heads: 2, causal: true}]"
    )
    first = funcnet.train(overrides=[*keys, model, "training.sequence_length=16"], out="a", progress=False)
    changes = [
        "init_from=a",
        "training.sequence_length=8",
        "model.transformer.heads=1",
        "optimizer.frozen=[positions]",
    ]
    second = funcnet.train(overrides=[*keys, *changes], out="b", progress=False)
    assert_identical(second.params["positions"]["table"], first.params["positions"]["table"][:8])
    assert "another heads (2 then, 1 now)" in caplog.text


def test_chinese_with_some_spaces_is_read_by_character():
    rows = [(f"无法打开 {n} 个文件 -- git", f"{n % 2}") for n in range(20)]
    config = read_config({"task": "text_classification", "data": {"train": rows}})
    assert prepare(config.parts, config.setup)[0].fitted.words.unit == "char"
