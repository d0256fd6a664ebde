"""The sides compute the same thing. Nothing is timed here, and the benchmark checks its own rows too."""

import pytest

from benchmarks import cases, with_flax, with_funcnet
from benchmarks.problem import pose
from benchmarks.race import Entrant, check_agreement

SMALL = cases.recurrent("lstm", 8, 3, 10)


@pytest.mark.slow
def test_flax_computes_the_same_loss(tmp_path):
    problem = pose(SMALL, "cpu", tmp_path)
    assert with_flax.train(problem)[1] == pytest.approx(with_funcnet.train(problem)[1][:1], 1e-5)


@pytest.mark.parametrize(
    "case",
    [cases.tagger(40, 4), cases.translation(8, 1, 4), cases.table_model(512)],
    ids=["tagger", "beam", "table"],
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
