import gc

import jax
import numpy as np
import pytest

from funcnet import FuncnetError, decoding, ops
from funcnet.cli import main
from funcnet.runtime import devices
from tests.support import assert_identical, normal

on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])


@on_each_device
@pytest.mark.parametrize("order", ["row", "column"])
def test_a_matrix_crosses_and_comes_back_unchanged(device, order):
    matrix = np.array(normal(0, 64, 32), order="C" if order == "row" else "F")
    placed, memory = devices.to_device(matrix, device), matrix.tobytes("A")
    matrix[:] = 0
    assert devices.to_host(placed, order).tobytes("A") == memory


def test_a_loss_of_precision_is_not_silent():
    with pytest.warns(UserWarning, match="int64 values changed"):
        devices.to_device(np.array([2**40]))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_view_shares_memory_and_outlives_its_array(dtype):
    expected = normal(0, 100, 100).astype(jax.numpy.dtype(dtype))
    array = devices.to_device(expected, "cpu")
    view = devices.view(array)
    assert view.ctypes.data == array.unsafe_buffer_pointer()
    assert not view.flags.writeable
    devices.release(array)
    del array
    gc.collect()
    jax.block_until_ready([devices.to_device(np.zeros_like(expected), "cpu") for _ in range(9)])
    assert_identical(view, expected)


@pytest.mark.gpu
def test_gpu_memory_cannot_be_viewed():
    with pytest.raises(FuncnetError, match="to_host"):
        devices.view(devices.to_device(np.ones(2, "f"), "gpu"))


@on_each_device
@pytest.mark.parametrize(
    "give_up", [devices.release, jax.jit(lambda x: x + 1, donate_argnums=0)], ids=["free", "donate"]
)
def test_a_released_buffer_raises_when_used(device, give_up):
    original = devices.to_device(np.ones(4, "f"), device)
    array = devices.to_device(original, device)
    give_up(array)
    for use in (devices.to_host, ops.relu):
        with pytest.raises((RuntimeError, ValueError), match="deleted"):
            use(array)
    assert original.sum() == 4


@on_each_device
@pytest.mark.slow
def test_the_doctor_compares_float32_with_float64(device, capsys):
    assert main(["doctor", "--device", device]) == 0
    rows = {
        line[:32].strip(): line[32:].split()
        for line in capsys.readouterr().out.splitlines()
        if line.endswith("ok")
    }
    assert len(rows) == 9
    assert all(0 < float(error) < 1e-5 for error in rows["softmax layer 400x250 to 127"][:2])


@pytest.mark.parametrize("fault", [1.001, np.nan])
def test_the_doctor_exits_1_on_a_mismatch(monkeypatch, capsys, fault):
    case = (lambda x: x * (fault if x.dtype == np.float32 else 1), (normal(0, 3),))
    monkeypatch.setattr("funcnet.cli.parity._cases", lambda: {"faulty": case})
    assert main(["doctor", "--device", "cpu"]) == 1
    assert "MISMATCH" in capsys.readouterr().out


@pytest.mark.gpu
def test_sampling_on_a_gpu_equals_the_cpus_for_every_length():
    def step(total, ids):
        return 100 * jax.nn.one_hot((total + ids) % 47, 47), total + ids

    @jax.jit
    def fill(tokens, stop):
        return decoding.sample(step, np.ones(2, "i"), jax.random.key(0), tokens, start=3, stop=stop)

    tokens = np.arange(80, dtype="i").reshape(2, 40) % 7
    for stop in range(41):
        assert_identical(*(fill(devices.to_device(tokens, name), stop) for name in ("gpu", "cpu")))


@pytest.mark.parametrize(
    ("given", "share"),
    [
        ({}, "0.95"),
        ({"XLA_CLIENT_MEM_FRACTION": "0.5"}, "0.5"),
        ({"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.5"}, None),
        ({"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}, None),
    ],
)
def test_setup_lets_jax_use_nearly_all_of_a_card_unless_told_otherwise(monkeypatch, given, share):
    monkeypatch.setattr("os.environ", environment := dict(given))
    devices._take_gpu_memory_as_needed()
    assert environment.get("XLA_CLIENT_MEM_FRACTION") == share
