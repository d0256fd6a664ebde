"""From run folders to their reports."""

import contextlib
import dataclasses
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path

import pydantic

from funcnet.config.document import Document
from funcnet.reports.explanations import example_bars, importance_bars
from funcnet.reports.figures import Figure, Passage
from funcnet.reports.inspection import as_table
from funcnet.reports.page import Findings, RunRecords, comparison_of, page_of
from funcnet.run.cross_validation import CrossValidation
from funcnet.run.manifest import read_manifest
from funcnet.serialization.formats import CONFIG_FILE, METRICS_FILE, REPORT_FILE, SWEEP_FILE
from funcnet.tasks.core.batchers import RowBatcher
from funcnet.tasks.core.fitted import Dataset, FittedTask
from funcnet.tasks.core.predictor import Weights
from funcnet.training.progress import Record
from funcnet.training.records import read_records
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.files import require_own_files, write_atomically
from funcnet.util.types import Plain

FINDINGS_FILE = "report.json"
_REDRAW_SECONDS, _STUDY_SECONDS = 5, 60
_IDLE_FOR_EACH_SECOND = 100  # so that reporting takes about a hundredth of a training's time
_MOST_EXPLAINED, _MOST_BARS = 12, 16  # figures in a section, and bars in each


def report(*runs: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> Path:
    """Write the report of a run, or compare several, and return the file. No data or model is read.

    A sweep's folder stands for its runs. `out` is by default a run's own `report.html`, and for several
    runs `comparison.html` in the current folder.
    """
    folders = [own for run in runs for own in _runs_in(Path(run))]
    if not folders:
        raise FuncnetError("Name at least one run.")
    default = folders[0] / REPORT_FILE if len(folders) == 1 else Path("comparison.html")
    path = default if out is None else Path(out)
    if path.suffix.lower() not in (".html", ".htm"):
        raise FuncnetError(f"A report's file ends in .html, but this is {path}.")
    names = [folder.resolve().name for folder in folders]
    names = names if len(set(names)) == len(names) else list(map(str, folders))
    found = list(map(_read, folders, names))
    write_atomically(path, page_of(found[0]) if len(found) == 1 else comparison_of(found))
    return path


def _runs_in(folder: Path) -> list[Path]:
    if not (folder / SWEEP_FILE).exists():
        return [folder]
    require_own_files(folder, "*")
    return [path.parent for path in sorted(folder.glob(f"[!.]*/{CONFIG_FILE}"))]


def _read(folder: Path, name: str) -> RunRecords:
    manifest = read_manifest(folder)
    require_own_files(folder, REPORT_FILE, FINDINGS_FILE, METRICS_FILE)
    outcome = manifest.get("outcome") or {}
    records = [r for r in read_records(folder) if "split" in r and isinstance(r.get("step"), int)]
    records = [record for record in records if 0 <= record["step"] < 2**31]
    return RunRecords(
        name=name,
        about=f"{manifest.get('task')}, on {manifest.get('device')}",
        status=outcome.get("message") or f"Not finished: at step {records[-1]['step'] if records else 0:,}.",
        config=(folder / CONFIG_FILE).read_text("utf-8", "replace"),
        settings=dict(_by_dotted_key(Document.from_file(folder / CONFIG_FILE).values, "")),
        records=records,
        best=outcome.get("best") or {},
        findings=_saved_findings(folder),
    )


def _saved_findings(folder: Path) -> Findings:
    try:
        return pydantic.TypeAdapter(Findings).validate_json((folder / FINDINGS_FILE).read_bytes())
    except FileNotFoundError:
        return Findings()
    except (OSError, ValueError):
        log.warning("%s is damaged, so the report shows only curves and the config.", folder / FINDINGS_FILE)
        return Findings()


def _by_dotted_key(value: Plain, key: str) -> Iterator[tuple[str, Plain]]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if not (isinstance(value, dict) and value):
        yield key, "null" if value is None else value
        return
    for name, item in value.items():
        yield from _by_dotted_key(item, f"{key}.{name}".removeprefix("."))


class LiveReport:
    """Keeps the report of a run that is training up to date. Nothing that goes wrong here stops the run."""

    def __init__(self, folder: Path, task: FittedTask, dataset: Dataset) -> None:
        self._folder, self._task, self._pipeline, self.dataset = folder, task, task.pipeline, dataset
        self._findings, self._step, self._failed = Findings(dataset.summary), 0, False
        self._folds: CrossValidation | None = None
        self._due = {"redraw": 0.0, "study": time.monotonic() + _STUDY_SECONDS}

    def on_record(self, record: Record) -> None:
        self._step = record["step"]
        if time.monotonic() >= self._due["redraw"]:
            with self._job("redraw", _REDRAW_SECONDS):
                self._redraw(live=True)

    def on_weights(self, weights: Weights) -> None:
        if time.monotonic() >= self._due["study"]:
            with self._job("study", _STUDY_SECONDS):
                self._study(weights, self._step)

    def finish(self, weights: Weights | None, step: int, folds: CrossValidation | None = None) -> None:
        self._folds = folds
        with self._job("study", math.inf):
            if weights is not None:
                self._study(weights, step)
                self._explain(weights)
        with self._job("redraw", math.inf):
            self._redraw(live=False)

    def _study(self, weights: Weights, step: int) -> None:
        if self._findings.model is None:
            self._findings = dataclasses.replace(self._findings, model=as_table(self._pipeline.inspect()))
        folds, valid = self._folds, self.dataset.valid
        held_out = folds.held_out(self.dataset.train) if folds and valid is None else valid
        figures = self._pipeline.objective.figures(self._pipeline.predictor(weights), held_out)
        if folds and len(folds.curve) > 1:
            figures.insert(0, folds.chart(self._pipeline.setup.training.monitor))
        self._save(dataclasses.replace(self._findings, figures=figures, step=step))

    def _explain(self, weights: Weights) -> None:
        splits, valid, rows = self.dataset.examples, self.dataset.valid, None
        if self._task.task.explain is None or not splits:
            return
        if isinstance(self._pipeline.batcher, RowBatcher):  # validation's own size needs no compiling
            rows = min(max(1 << (valid.count - 1).bit_length(), 64), 512) if valid else 512
        explainer = self._task.task.explain(self._pipeline, self._task.fitted, weights, rows)
        if explainer.refusal():
            return
        split = "valid" if "valid" in splits else "train"
        found, records = explainer.briefly(splits[split], splits["train"])
        importance: list[Figure] = [*importance_bars({"split": split, **found}, _MOST_BARS)] if found else []
        if not found or len(importance) > _MOST_EXPLAINED:
            importance[_MOST_EXPLAINED:] = [
                Passage("", "Too much to show here. funcnet explain RUN gives all.")
            ]
        examples: list[Figure] = [
            figure
            for number, record in enumerate(records, 1)
            for figure in example_bars(record, f"Example {number}", 10)[: _MOST_EXPLAINED // len(records)]
        ]
        self._save(dataclasses.replace(self._findings, importance=importance, explanations=examples))

    def _save(self, findings: Findings) -> None:
        self._findings = findings
        write_atomically(self._folder / FINDINGS_FILE, pydantic.TypeAdapter(Findings).dump_json(findings))

    def _redraw(self, live: bool) -> None:
        run = _read(self._folder, self._folder.resolve().name)
        if live:
            run = dataclasses.replace(run, status=f"Training: at step {self._step:,}.", best={})
        write_atomically(self._folder / REPORT_FILE, page_of(run, live))

    @contextlib.contextmanager
    def _job(self, name: str, pause: float) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        except Exception as error:  # a user's own layer may raise anything
            if not self._failed:
                log.warning("The report is not complete: %s", error)
            self._failed = True
        self._due[name] = time.monotonic() + max(pause, _IDLE_FOR_EACH_SECOND * (time.monotonic() - began))
