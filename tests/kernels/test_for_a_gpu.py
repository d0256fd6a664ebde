"""What a GPU takes, as far as a machine without one can tell. test_on_a_card.py runs the CUDA source."""

import ctypes
import itertools
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from funcnet import decoding, layers, ops, training
from funcnet.layers import Context
from funcnet.ops.kernels import dispatch, embedding
from funcnet.ops.kernels.cuda import cards, custom_call
from funcnet.ops.kernels.cuda.cards import Card
from funcnet.ops.kernels.cuda.launching import compiled
from funcnet.ops.kernels.dispatch import kernels_taken
from funcnet.ops.kernels.recurrent.cell import Cell, UnsuitedError
from funcnet.ops.kernels.recurrent.elementwise import Elementwise
from funcnet.ops.kernels.recurrent.persistent import module_for
from funcnet.run.reading import read_config
from funcnet.runtime import devices
from funcnet.tasks.core.fitted import prepare
from funcnet.training import step
from funcnet.training.sharding import BatchSharding, count_rows
from funcnet.training.state import TrainState
from tests.kernels import cells
from tests.kernels.simulation import as_on_a_gpu
from tests.support import ROOT, assert_close, normal

pytestmark = pytest.mark.usefixtures("on_the_cpu")
CARDS = [
    Card(0, "T4", 75, 40, 64 * 1024, ""),
    Card(0, "A100", 80, 108, 163 * 1024, ""),
    Card(0, "A10", 86, 72, 99 * 1024, ""),
    Card(0, "L4", 89, 58, 99 * 1024, ""),
    Card(0, "H100", 90, 132, 227 * 1024, ""),
]


@pytest.fixture
def gpu(monkeypatch):
    """The CPU takes a GPU's kernels, but for those that need a card. What was traced meanwhile is dropped."""
    as_on_a_gpu(monkeypatch.setattr)
    monkeypatch.setattr(cards, "local_cards", list)
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.mark.slow
@pytest.mark.parametrize("name", [*cells.ELEMENTWISE, *cells.OTHERS])
def test_the_unrolled_scan_for_any_cell(gpu, name):
    layer = (cells.ELEMENTWISE | cells.OTHERS)[name](4, bidirectional=name == "lstm")
    found, wanted, names = cells.both_ways(layer, steps=11, carried=name != "lstm")
    assert names == {"unrolled_scan"}
    assert_close(found, wanted, 2e-5)


@pytest.mark.slow
def test_a_cell_that_counts_its_steps_stays_plain(gpu):
    def run(x):
        return ops.recur(lambda count, x: (count + 1, x * count[:, None]), jnp.arange(2), x, fast=True)

    x = normal(0, 2, 5, 3)
    assert not kernels_taken(jax.make_jaxpr(run)(x), "cuda")
    assert_close(run(x), (x * (np.arange(2)[:, None] + np.arange(5))[..., None], np.arange(2) + 5))


@pytest.mark.parametrize("method", [embedding._by_product, embedding._by_sorting])
def test_an_embeddings_gradient_without_a_scatter(method):
    ids, d_rows = np.int32([3, 0, 3, 9, -1, 5, 3, 0, 7]), normal(0, 9, 2)
    wanted, inside = np.zeros((7, 2)), (ids >= 0) & (ids < 7)
    np.add.at(wanted, ids[inside], d_rows[inside])
    d_rows[~inside] = np.nan
    assert_close(jax.jit(method, static_argnums=2)(d_rows, ids, 7), wanted)


@pytest.mark.slow
def test_decoding_in_blocks_finds_the_same(gpu, monkeypatch):
    table, first, key = normal(0, 6, 6), jnp.arange(3), jax.random.key(0)

    def decode(stop):
        def advance(total, ids):
            return jnp.asarray(table)[ids] + jnp.sin(total)[:, None] * jnp.arange(6)[None], total + ids

        return (
            decoding.sample(advance, first, key, jnp.ones((3, 30), int), start=2, stop=stop),
            decoding.beam_search(advance, first, first, end=0, max_length=6, beam=3),
            decoding.sample_to_end(
                advance, first, jax.random.split(key, 3), first, end=0, max_length=9, count=2
            ),
        )

    assert kernels_taken(jax.make_jaxpr(decode)(1), "cuda") == {"": ["blocks"]}
    in_blocks = list(map(jax.jit(decode), stops := (0, 1, 8, 9, 20, 30)))
    monkeypatch.setenv("FUNCNET_KERNELS", "off")
    assert_close(in_blocks, list(map(jax.jit(lambda stop: decode(stop)), stops)))


@pytest.mark.parametrize("poisoned", [pytest.param(False, marks=pytest.mark.slow), True])
def test_a_gpus_way_of_taking_steps_trains_alike(monkeypatch, poisoned):
    """It has blocks of steps, one call ahead, no branch, and its own options for the compiler."""
    batches = [(normal(n, 5, 2 + n % 2), np.full(5, n != 4)) for n in range(27)]
    batches[22][0][0] = np.inf if poisoned else 1

    def loss(w, state, batch, context):
        x = layers.Dropout(0.5).apply({}, {}, batch[0], context=context)[0]
        return layers.Masked((x.sum(1) * w - 1) ** 2, batch[1]), state

    def trained(**how):
        result = training.fit(
            loss, np.float32(1), optax.adam(0.1), batches, log_every=10, device="cpu", **how
        )
        return (
            result.message,
            [pytest.approx(record | {"seconds": 0}) for record in result.records],
            result.params,
        )

    wanted = trained()
    monkeypatch.setattr(devices, "is_accelerator", lambda _: True)
    found = trained(steps_per_call=20, shapes=batches[:2])
    assert found[0] == wanted[0] and ("at step 23" in found[0]) == poisoned
    assert [record.expected for record in found[1]] == wanted[1]
    assert_close(found[2], wanted[2])


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        "task=language_model data.train=lines.txt training={batch_size:2,sequence_length:8}",
        "task=language_model data.train=lines.txt training={batch_size:2,sequence_length:8} "
        "model=[embedding,positions,{transformer:{size:64,causal:true}},tied_output]",
        "task=table data.train=table.csv data.target=kind",
        "task=arrays data.train=sequences.npz",
        "task=image_classification data.train=images.npz",
        "task=forecast data.train=series.csv",
        "task=text_classification data.train=labelled.txt",
        "task=tagging data.train=tagged.txt",
        "task=seq2seq data.train=pairs.tsv",
    ],
)
def test_no_tasks_step_has_a_scatter_or_a_cpus_kernel_on_a_gpu(monkeypatch, request, settings):
    monkeypatch.setattr(dispatch, "platforms", lambda: ["cuda", "cpu"])
    monkeypatch.setattr(cards, "local_cards", list)
    jax.clear_caches()
    request.addfinalizer(jax.clear_caches)
    monkeypatch.chdir(ROOT / "tests/saved_runs/v1/data")
    config = read_config(None, [word.replace(":", ": ") for word in settings.split()])
    task, dataset = prepare(config.parts, config.setup)
    batch, optimizer = next(iter(dataset.batches.starting_at(0))), config.optimizer.build(9)
    stepper = step.Stepper(
        task.pipeline.loss, optimizer, BatchSharding(devices.select("cpu"), count_rows(batch))
    )
    state = stepper.to_devices(
        TrainState.first(*jax.jit(task.pipeline.init)(jax.random.key(0)), optimizer, 0)
    )
    traced = stepper.differentiate.trace(state.params, state.step_state, stepper.place(batch), None)
    program = traced.lower(lowering_platforms=("cuda",)).as_text()
    scatters = [line for line in program.splitlines() if "stablehlo.scatter" in line]
    assert not [line for line in scatters if "unique_indices = true" not in line]
    assert "funcnet_" not in program and "inlineable" not in program


@pytest.mark.parametrize(
    ("capability", "precision"), [("7.5", "float32"), ("8.0", "bfloat16"), ("10.0", "bfloat16")]
)
def test_a_card_before_ampere_trains_in_float32(monkeypatch, caplog, capability, precision):
    monkeypatch.setattr(devices, "platform_of", lambda _: "cuda")
    card = SimpleNamespace(compute_capability=capability, device_kind="T4")
    assert devices.supported_precision("bfloat16", [card]) == precision
    assert ("T4 cannot multiply in bfloat16" in caplog.text) == (precision == "float32")


def cell_of(name, size, rows):
    layer, x = cells.ELEMENTWISE[name](size), jnp.zeros((rows, 5))
    params, context = layer.cell_params(jax.random.key(0), 5, "float32"), Context()
    first = layer.cell_carry(params, rows, "float32", context)
    return Elementwise(Cell(lambda carry, x: layer.step(params, carry, x, context), first, x).core)


@pytest.mark.slow
@pytest.mark.parametrize("card", CARDS, ids=lambda card: f"sm_{card.architecture}")
def test_nvrtc_compiles_it_without_spills(card):
    pytest.importorskip("cuda.bindings.nvrtc", reason="needs the dev extra on Linux")
    widths = [*itertools.product(("gru", "lstm"), (128, 256, 512), (64,)), ("gru", 64, 16), ("lstm", 100, 32)]
    others = [
        ("gru", 128, 999),
        ("lstm", 131, 999),
        ("elman", 1023, 3),
        ("peephole", 256, 64),
        ("min_gru", 77, 5),
    ]
    sources = [module_for(cell_of(*case), [card]).source for case in (*widths, *others)]
    with ThreadPoolExecutor(2) as threads:
        logs = threads.map(
            lambda source: compiled(source, card.architecture, "--ptxas-options=-v")[1], sources
        )
    for source, log in zip(sources, logs, strict=True):
        assert re.findall(r"(\d+) bytes spill stores", log) == ["0"] * 3, source.partition("constexpr")[2][
            :60
        ]


def test_the_plan_is_for_the_least_card_and_refuses_what_does_not_fit():
    cell = cell_of("gru", 768, 8)
    assert module_for(cell, CARDS[4:]).grid == (48, 2)
    with pytest.raises(UnsuitedError, match="do not fit"):
        module_for(cell, CARDS)


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_the_custom_calls_structures_are_those_of_this_jaxlib():
    names = (
        "Api_Version",
        "Metadata",
        "Args",
        "Error_Create_Args",
        "Stream_Get_Args",
        "Api",
        "CallFrame",
        "_Buffer",
    )
    facts = [
        f"offsetof(XLA_FFI_{name.lstrip('_')}, {field}) == {getattr(struct, field).offset}"
        for name, struct in ((name, getattr(custom_call, name)) for name in names)
        for field, _ in struct._fields_
        if field != "others"
    ]
    facts += [
        f"offsetof(XLA_FFI_Metadata_Extension, metadata) == {custom_call.Metadata_Extension.metadata.offset}",
        f"sizeof(XLA_FFI_Args) == {ctypes.sizeof(custom_call.Args)}",
        f"XLA_FFI_Extension_Metadata == {custom_call._METADATA}",
        f"XLA_FFI_Error_Code_INTERNAL == {custom_call._INTERNAL_ERROR}",
        f"XLA_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE == {custom_call._RECORDABLE}",
    ]
    source = '#include "xla/ffi/api/c_api.h"\n' + "".join(f"static_assert({fact});\n" for fact in facts)
    command = ["g++", "-std=c++17", "-w", "-fsyntax-only", f"-I{jax.ffi.include_dir()}", "-xc++", "-"]
    assert not subprocess.run(command, input=source, text=True, capture_output=True).stderr
