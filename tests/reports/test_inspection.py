import itertools
import re
import shutil
import xml.etree.ElementTree as ET
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import funcnet
from funcnet import FuncnetError, layers, ops, reports
from funcnet.cli import main
from funcnet.runtime.symbols import evaluate
from funcnet.tasks.core.task import TASKS
from tests.saved_runs.make import first_saved
from tests.support import TINY

MODEL = layers.Sequential(
    [layers.Embedding(9, 4), layers.Residual([layers.GRU(4), layers.Dropout()]), layers.Dense(9)]
)


def edges(dot):
    names = dict(re.findall(r'(n\d+) \[label="?([^\\" ]+)', dot))
    return {(names[a], names[b]) for a, b in re.findall(r"(n\d+) -> (n\d+)", dot)}


def test_each_layer_has_its_shape_parameters_and_flops():
    found = reports.inspect(MODEL, "batch, time: int", sizes={"time": 10})
    gru = (2 * 4 * 12 + 2 * 12, 10 * 2 * (2 * 4 * 12))
    assert [tuple(vars(row).values()) for row in found.rows] == [
        ("embedding", "embedding", "[batch, time, 4]", 36, 0),
        ("residual", "residual", "[batch, time, 4]", *gru),
        ("residual/gru", "gru", "[batch, time, 4]", *gru),
        ("residual/dropout", "dropout", "[batch, time, 4]", 0, 0),
        ("dense", "dense", "[batch, time, 9]", 45, 720),
    ]
    assert (found.parameters, found.flops) == (201, 2640)
    assert "FLOPs (batch 1, time 10)" in str(found)
    path = ["input", "embedding", "gru", "dropout", "dense", "output"]
    assert edges(found.dot()) == {*itertools.pairwise(path), ("embedding", "dense")}
    drawn = found.dot(ops=True)
    assert (drawn.count("scan × time"), drawn.count("#ffdf9e"), drawn.count("subgraph")) == (1, 7, 4)
    assert {("table", "embed"), ("0/hidden_weights", "scan")} <= edges(drawn)


def test_flops_are_pytorchs(torch):
    from torch.utils.flop_counter import FlopCounterMode

    theirs = torch.nn.Sequential(
        torch.nn.Conv2d(4, 6, 3, 2, groups=2), torch.nn.Flatten(), torch.nn.Linear(96, 5)
    )
    with FlopCounterMode(display=False) as counter:
        theirs(torch.zeros(2, 4, 9, 9))
    ours = layers.Sequential([layers.Conv2D(6, 3, stride=2, groups=2), layers.Flatten(), layers.Dense(5)])
    assert reports.inspect(ours, (2, 9, 9, 4)).flops == counter.get_total_flops()


def test_any_jitted_function_is_inspected_and_its_names_stay_text(tmp_path):
    name = '<b>&lt;"\\N'

    @jax.jit
    def function(params, x):
        with jax.named_scope("first"):
            x = ops.softmax(x @ params[name])
        return jnp.tanh(x)

    found = reports.inspect(function, "B, 3", params={name: np.ones((3, 2))})
    assert [tuple(vars(row).values()) for row in found.rows] == [("first", "", "[B, 2]", 6, 12)]
    assert {("dot_general", "softmax"), ("softmax", "tanh")} <= edges(found.dot(ops=True))
    if not shutil.which("dot"):
        pytest.skip("needs Graphviz")
    found.draw(tmp_path / "g.svg", ops=True)
    assert name in ET.parse(tmp_path / "g.svg").getroot().itertext()


def test_the_command_trains_nothing_and_dot_needs_no_program(book, capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert main(["inspect", *TINY, "data.train=book.txt", "--graph", "g.dot"]) == 0
    assert re.search(r"gru +gru +\[batch, time, 24\] +2,448 +73,728", capsys.readouterr().out)
    assert ("gru", "dropout") in edges(Path("g.dot").read_text())
    with pytest.raises(FuncnetError, match="apt install graphviz"):
        reports.inspect(jnp.sin, (2,)).draw("g.svg")
    assert sorted(path.name for path in Path().iterdir()) == ["book.txt", "g.dot"]


@pytest.mark.parametrize("task", TASKS)
def test_every_parameter_of_every_task_is_in_a_layer(task):
    run = funcnet.load(first_saved(task))
    found = run.inspect()
    assert sum(row.parameters for row in found.rows if "/" not in row.path) == sum(
        w.size for w in jax.tree.leaves(run.params)
    )
    assert "batch" in found.rows[0].output


def test_symbolic_sizes_are_worked_out():
    a, b = jax.export.symbolic_shape("a, b")

    def size(a, b, larger):
        return larger(a - 9, b) * a * a - (b - 7 * a) // 3 + a % 4

    assert evaluate(size(a, b, jax.core.max_dim), {"a": 13, "b": 3}) == size(13, 3, max)


def test_a_run_shows_the_kernels_that_it_took_and_a_config_those_that_it_would(trained, capsys):
    assert trained.inspect().kernels == {"gru": ["gru_scan"], "total": ["one_pass"]}
    shown = []
    for source in (trained.folder, trained.folder / "config.yaml"):
        assert main(["inspect", str(source)]) == 0
        shown.append(capsys.readouterr().out)
    assert shown[0] == shown[1] and "kernel on cpu (2 cores)" in shown[0] and "gru_scan" in shown[0]
