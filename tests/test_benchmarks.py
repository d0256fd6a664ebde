"""The sides compute the same thing. Nothing is timed here, and the benchmark checks its own rows too."""

import numpy as np
import pytest

from benchmarks import adding, cases, with_flax, with_funcnet
from benchmarks.problem import pose
from benchmarks.race import Entrant, check_agreement

SMALL = cases.recurrent("lstm", 8, 3, 10)
MIN_GRU = cases.recurrent("min_gru", 8, 3, 11)  # which chunks do not divide


@pytest.mark.slow
def test_flax_computes_the_same_loss(tmp_path):
    problem = pose(SMALL, "cpu", tmp_path)
    assert with_flax.train(problem)[1] == pytest.approx(with_funcnet.train(problem)[1][:1], 1e-5)


@pytest.mark.parametrize(
    "case",
    [
        cases.tagger(40, 4),
        cases.translation(8, 1, 4),
        cases.table_model(512),
        MIN_GRU,
        cases.speech(3, 0.2, 2, 2, 4),
    ],
    ids=["tagger", "beam", "table", "min_gru", "speech"],
)
@pytest.mark.slow
def test_pytorch_computes_the_same(torch, case, tmp_path):
    from benchmarks import with_pytorch

    problem = pose(case, "cpu", tmp_path, translated=1)
    assert getattr(with_pytorch, case.kind)(problem)[1] == pytest.approx(
        getattr(with_funcnet, case.kind)(problem)[1], 1e-4
    )


@pytest.mark.gpu
def test_pytorch_computes_the_same_on_a_gpu_in_full_precision(torch, monkeypatch, tmp_path):
    from benchmarks import with_pytorch, with_pytorch_graph

    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch with CUDA")
    for backend in (torch.backends.cuda.matmul, torch.backends.cudnn):
        monkeypatch.setattr(backend, "allow_tf32", False)
    problem = pose(SMALL, "gpu", tmp_path)
    (plain, first), (recorded, second) = (side.train(problem) for side in (with_pytorch, with_pytorch_graph))
    assert first == second == pytest.approx(with_funcnet.train(problem)[1], 1e-5)
    assert recorded(3) == pytest.approx(plain(4), 1e-4)  # recording takes one step


def test_sides_that_differ_are_not_timed():
    with pytest.raises(SystemExit, match="computes"):
        check_agreement([Entrant("a", facts={"check": [loss]}) for loss in (4.0, 4.001)])


def test_the_adding_problem_marks_a_step_in_each_half_and_asks_for_their_sum():
    made = adding.examples(50, 10, np.random.default_rng(0))
    numbers, markers = made["x"].transpose(2, 0, 1)
    assert (markers.reshape(50, 2, 5).sum(2) == 1).all() and markers.any(0).all()
    np.testing.assert_allclose(made["y"], (numbers * markers).sum(1))
