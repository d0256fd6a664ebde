"""A kernel proves itself on each kind of card before its first use, in a process that may crash or hang."""

import contextlib
import dataclasses
import functools
import hashlib
import importlib.metadata
import json
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from funcnet.ops.kernels.cuda import cards
from funcnet.ops.kernels.cuda.cards import Card
from funcnet.ops.kernels.cuda.launching import Module, load
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.files import cache_folder, write_atomically

SECONDS = 180.0
COMMAND = [sys.executable, "-P", "-m", "funcnet.ops.kernels.contest"]
BEGUN = "The kernel's turn"  # before this line, a failure is the machine's and not the kernel's

Entrant = Callable[..., Array | list[Array]]  # a function of arrays, in a contest


class Contest(NamedTuple):
    """`kernel` must agree with `plain` and beat `rival`, in values and gradients. All can be pickled."""

    kernel: Entrant
    plain: Entrant
    rival: Entrant
    arguments: Sequence[np.ndarray]
    tolerance: float


class Verdict(NamedTuple):
    kernel: str
    card: str
    used: bool
    reason: str


@dataclasses.dataclass(frozen=True)
class Trial:
    """`source` is all about the kernel that the verdict depends on."""

    title: str = dataclasses.field(compare=False)
    source: str
    contest: Callable[[], Contest] = dataclasses.field(compare=False)
    module: Module | None = None

    def passes(self) -> bool:
        """Whether it may be used on all of this process's cards. It is then loaded on them."""
        if self.source not in _passed:
            # In a thread of its own, to be outside whatever JAX is tracing or lowering in this one.
            with ThreadPoolExecutor(1) as thread:
                _passed[self.source] = thread.submit(self._prove).result()
        return _passed[self.source]

    def _prove(self) -> bool:
        kinds = {card._replace(ordinal=0): card for card in cards.local_cards()}
        for card in kinds.values():
            if not (verdict := self._verdict(card)).used:
                log.warning("%s is not used on the %s: %s.", self.title, card.name, verdict.reason)
                return False
        try:
            if self.module is not None:
                load(self.module)
        except RuntimeError as error:
            log.warning("%s is not used, as it could not be loaded: %s", self.title, _last_line(str(error)))
            return False
        return bool(kinds)

    def _verdict(self, card: Card) -> Verdict:
        import filelock

        facts = (card._replace(ordinal=0), _libraries(), cards.COMPILER_OPTIONS, self.source)
        key = hashlib.sha256(repr(facts).encode()).hexdigest()
        with contextlib.ExitStack() as stack:
            try:
                path = cache_folder("kernels") / f"{key[:32]}.json"
                stack.enter_context(filelock.FileLock(path.with_name("lock")))  # two would spoil both timings
            except (FuncnetError, OSError):
                return self._hold(card)[0]
            if (verdict := _read(path)) is None:
                verdict, lasting = self._hold(card)
                with contextlib.suppress(FuncnetError):
                    if lasting:
                        write_atomically(path, json.dumps(verdict._asdict()))
            return verdict

    def _hold(self, card: Card) -> tuple[Verdict, bool]:
        """The verdict, and whether it is about the kernel and so worth keeping."""
        log.info("%s has its trial on the %s, once.", self.title, card.name)
        verdict = functools.partial(Verdict, self.title, f"{card.name} ({card.driver})")
        try:
            task = pickle.dumps((card.ordinal, self.module, self.contest()))
        except Exception as error:
            return verdict(False, f"its trial could not be set up ({_last_line(repr(error))})"), False
        lines, failure, outside = _run(task)
        if failure is None:
            return verdict(*json.loads(lines[-1])), True
        if BEGUN in lines and not outside:
            return verdict(False, f"it {failure}"), True
        return verdict(False, f"its trial could not run, as the process {failure}"), False


_passed: dict[str, bool] = {}


def _run(task: bytes) -> tuple[list[str], str | None, bool]:
    """What the trial's process printed, how it failed, and whether something outside it was the cause."""
    found = {"PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).parents[3]), *sys.path]))}
    environment = os.environ | found | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    try:
        done = subprocess.run(COMMAND, input=task, capture_output=True, timeout=SECONDS, env=environment)
    except subprocess.TimeoutExpired as late:
        return _lines(late.stdout), f"hung for {SECONDS:.0f} seconds", False
    except OSError as error:
        return [], f"did not start ({error})", True
    if -done.returncode in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL):
        return [], f"was stopped by {signal.Signals(-done.returncode).name}", True
    cause = _last_line("\n".join(_lines(done.stderr))) or f"status {done.returncode}"
    full = "out of memory" in cause.lower().replace("_", " ")
    return _lines(done.stdout), f"crashed ({cause})" if done.returncode else None, full


def _lines(output: bytes | None) -> list[str]:
    return (output or b"").decode(errors="replace").splitlines()


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2][:200]


@functools.cache
def _libraries() -> list[tuple[str, str]]:
    named = ((found.name or "", found.version) for found in importlib.metadata.distributions())
    wanted = ("jaxlib", "nvidia-cudnn", "nvidia-cuda-nvrtc")
    return sorted({(name, version) for name, version in named if name.replace("_", "-").startswith(wanted)})


def _read(path: Path) -> Verdict | None:
    try:
        return Verdict(**json.loads(path.read_text()))
    except (OSError, ValueError, TypeError):
        return None


def verdicts() -> list[Verdict]:
    """All that are kept."""
    try:
        return sorted(filter(None, map(_read, cache_folder("kernels").glob("*.json"))))
    except FuncnetError:
        return []


def exported(function: Entrant, arguments: Sequence[np.ndarray], module: Module) -> Entrant:
    """`function` with its gradient, in a form that can be pickled. It may call `module`."""
    ours = [jax.export.DisabledSafetyCheck.custom_call(module.target(entry)) for entry in module.entries]
    program = jax.export.export(jax.jit(function), platforms=[cards.PLATFORM], disabled_checks=ours)(
        *arguments
    )
    return functools.partial(_call, program.serialize(vjp_order=1))


def _call(program: bytearray, *arguments: Array) -> Array | list[Array]:
    return jax.export.deserialize(program).call(*arguments)
