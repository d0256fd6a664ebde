"""The sides compute the same thing. Nothing is timed here."""

import dataclasses

import pytest

from benchmarks import with_flax, with_funcnet
from benchmarks.problem import Problem
from benchmarks.race import Entrant, check_agreement

SMALL = Problem(batch=3, steps=30, embedding=8, width=16, sample_length=5)


def test_flax_computes_the_same_loss():
    assert with_flax.gru_lm(SMALL)[1] == pytest.approx(with_funcnet.gru_lm(SMALL)[1], 1e-5)


@pytest.mark.parametrize("case", ["gru_lm", "sampling"])
def test_pytorch_computes_the_same(torch, case):
    from benchmarks import with_pytorch

    assert getattr(with_pytorch, case)(SMALL)[1] == pytest.approx(getattr(with_funcnet, case)(SMALL)[1], 1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("case", ["gru_lm", "sampling"])
def test_pytorch_computes_the_same_on_a_gpu_in_full_precision(torch, monkeypatch, case):
    from benchmarks import with_pytorch, with_pytorch_graph

    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch with CUDA")
    for backend in (torch.backends.cuda.matmul, torch.backends.cudnn):
        monkeypatch.setattr(backend, "allow_tf32", False)
    problem = dataclasses.replace(SMALL, device="gpu")
    expected = pytest.approx(getattr(with_funcnet, case)(problem)[1], 1e-5)
    (plain, first), (recorded, second) = (
        getattr(s, case)(problem) for s in (with_pytorch, with_pytorch_graph)
    )
    assert first == expected
    assert second == expected
    if case == "gru_lm":  # recording takes one step
        assert recorded(3) == pytest.approx(plain(4), 1e-4)


def test_sides_that_differ_are_not_timed():
    with pytest.raises(SystemExit, match="computes"):
        check_agreement([Entrant("a", "a", "case", facts={"check": [loss]}) for loss in (4.0, 4.001)])
