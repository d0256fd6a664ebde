"""The report of one run or several: one HTML file, with no script and nothing to fetch."""

import dataclasses
import importlib.resources
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated

import pydantic

from funcnet.reports.charts import draw_chart
from funcnet.reports.figures import Bars, Chart, Figure, Line, Matrix, Passage, Picture, Table, shortened
from funcnet.reports.markup import Html, tag
from funcnet.util.types import Plain

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_RELOAD_SECONDS = 10
_NOT_CURVES = ("step", "split", "seconds", "count", "sentences", "unknown", "unknown_labels", "loss")
# Older runs saved their figures under the second key.
_EITHER_KEY = pydantic.Field(validation_alias=pydantic.AliasChoices("figures", "exhibits"))


@dataclasses.dataclass(frozen=True)
class Findings:
    """What only the data and the model can show, as of `step`."""

    data: str = ""
    model: Table | None = None
    figures: Annotated[list[Figure], _EITHER_KEY] = dataclasses.field(default_factory=list)
    step: int = 0
    importance: list[Figure] = dataclasses.field(default_factory=list)
    explanations: list[Figure] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class RunRecords:
    name: str
    about: str
    status: str
    config: str
    settings: Mapping[str, Plain]  # by dotted key
    records: Sequence[Mapping[str, Plain]]
    best: Mapping[str, Plain]
    findings: Findings


def page_of(run: RunRecords, live: bool = False) -> str:
    """A `live` page reloads itself."""
    found = run.findings
    scores = [
        tag("div", tag("dt", name), tag("dd", shortened(_rounded(value))))
        for name, value in _scores(run).items()
    ]
    lines = [tag("p", line) for line in (run.about, found.data.partition("\n")[0], run.status) if line]
    body = [
        tag("header", tag("h1", run.name), *lines, tag("dl", *scores)),
        _section("Training", _curves([run])),
        _section(f"The model of step {found.step:,} at work", found.figures),
        _section("What matters", found.importance),
        _section("What drove some answers", found.explanations),
        _section("Model", [found.model] if found.model else []),
        _section("Config", [Passage("", run.config)]),
    ]
    return _document(run.name, body, live)


def comparison_of(runs: Sequence[RunRecords]) -> str:
    def table(title: str, columns: Sequence[Mapping[str, object]], keys: Iterable[str]) -> list[Figure]:
        rows: list[list[str | Picture]] = [
            [key, *(shortened(column.get(key, "–")) for column in columns)] for key in keys
        ]
        return [Table(title, ["", *(run.name for run in runs)], rows)] if rows else [Passage(title, "None.")]

    settings = [run.settings for run in runs]
    keys = dict.fromkeys(key for own in settings for key in own)
    differing = [key for key in keys if len({repr(own.get(key, ...)) for own in settings}) > 1]
    scores = [
        {name: _rounded(value) for name, value in _scores(run).items()} | {"ended": run.status}
        for run in runs
    ]
    body = [
        tag("header", tag("h1", f"{len(runs)} runs"), tag("p", ", ".join(run.name for run in runs))),
        _section("Best validation", table("", scores, dict.fromkeys(key for own in scores for key in own))),
        _section("Where the configs differ", table("", settings, differing)),
        _section("Training", _curves(runs)),
    ]
    return _document(f"{len(runs)} runs", body, live=False)


def _scores(run: RunRecords) -> dict[str, Plain]:
    scores = {name: value for name, value in run.best.items() if name == "loss" or name not in _NOT_CURVES}
    split = "valid" if run.best.get("split", "valid") == "valid" else "cross-validated"
    return {f"{split} {name}": value for name, value in scores.items()} | (
        {"at step": run.best.get("step")} if scores else {}
    )


def _rounded(value: object) -> object:
    return float(f"{value:.4g}") if isinstance(value, float) else value


def _is_drawable(value: object) -> bool:
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63)


def _curves(runs: Sequence[RunRecords]) -> Iterator[Chart]:
    def line(run: RunRecords, split: str, key: str, name: str) -> Line:
        records = [r for r in run.records if r["split"] == split and _is_drawable(r.get(key))]
        return Line(name, [record["step"] for record in records], [record[key] for record in records])

    def label(run: RunRecords) -> str:
        return run.name if len(runs) > 1 else ""

    def each_run(title: str, split: str, key: str) -> Chart:
        return Chart(title, "step", [line(run, split, key, label(run)) for run in runs])

    if len(runs) == 1:
        yield Chart("Loss", "step", [line(runs[0], split, "loss", split) for split in ("train", "valid")])
    else:
        yield from (each_run("Training loss", "train", "loss"), each_run("Validation loss", "valid", "loss"))
    for key in dict.fromkeys(key for run in runs for r in run.records if r["split"] == "valid" for key in r):
        if key not in _NOT_CURVES:
            yield each_run(f"Validation {key}", "valid", key)
    yield each_run("Learning rate", "train", "learning_rate")
    yield each_run("Gradient norm", "train", "gradient_norm")
    speeds = []
    for run in runs:
        clock = line(run, "train", "seconds", label(run))
        spans = zip(clock.x, clock.x[1:], clock.y, clock.y[1:], strict=False)
        speeds.append(
            Line(
                clock.name,
                clock.x[1:],
                [(b - a) / (u - t) if u and t and u > t else None for a, b, t, u in spans],
            )
        )
    yield Chart("Steps a second", "step", speeds)


def _section(title: str, figures: Iterable[Figure]) -> Html:
    cards = [card for figure in figures if (card := _card(figure))]
    return tag("section", tag("h2", title), tag("div", *cards, class_="cards")) if cards else Html()


def _card(figure: Figure) -> Html:
    if isinstance(figure, Chart):
        return draw_chart(figure)
    if isinstance(figure, Bars):
        return _bars(figure)
    if isinstance(figure, Passage):
        content = tag("pre", figure.text)
    else:
        content = _matrix(figure) if isinstance(figure, Matrix) else _table(figure)
    narrow = isinstance(figure, Matrix) and len(figure.columns) <= 12 and not figure.counts
    title = tag("h3", figure.title) if figure.title else ""
    return tag("figure", title, tag("div", content, class_="scrolls"), class_="" if narrow else "wide")


def _bars(figure: Bars) -> Html:
    """Signed bars start in the middle."""
    zero, rows = 50 if figure.signed else 0, []
    for bar, number, share in zip(figure.bars, figure.numbers, figure.shares, strict=True):
        width = (100 - zero) * share
        place = f"margin-left:{zero - width if bar.value < 0 else zero:.1f}%;width:{width:.1f}%"
        label = tag("td", tag("bdi", bar.label), " ", tag("small", bar.note))
        drawn = tag("td", tag("i", class_="c1" if bar.value < 0 else "c0", style=place))
        rows.append(tag("tr", label, drawn, tag("td", number)))
    notes = (tag("p", note, class_="note") for note in figure.notes)
    return tag("figure", tag("h3", figure.title), *notes, tag("table", *rows, class_="bars"))


def _table(table: Table) -> Html:
    def style(column: Sequence[str | Picture]) -> str:
        if all(re.fullmatch(r"[-+.,\de–]*", str(cell)) for cell in column):
            return "number"
        return "long" if any(isinstance(cell, str) and len(cell) > 48 for cell in column) else "short"

    styles = list(map(style, zip(*table.rows, strict=False)))

    def row(name: str, cells: Sequence[str | Picture]) -> Html:
        contents = (
            tag("img", src=f"data:image/png;base64,{c.png}", alt="") if isinstance(c, Picture) else c
            for c in cells
        )
        return tag(
            "tr", *(tag(name, content, class_=own) for content, own in zip(contents, styles, strict=False))
        )

    return tag("table", row("th", table.header), *(row("td", cells) for cells in table.rows), class_="rows")


def _matrix(matrix: Matrix) -> Html:
    def row(name: str, values: list[float]) -> Html:
        shades = (f"background:rgba(47,126,216,{0.85 * value / (sum(values) or 1):.2f})" for value in values)
        cells = (
            tag("td", f"{value:,.0f}" if matrix.counts and value > 0 else "", style=shade, title=f"{value:g}")
            for value, shade in zip(values, shades, strict=True)
        )
        return tag("tr", tag("th", name[:40]), *cells)

    header = tag(
        "thead", tag("tr", tag("th"), *(tag("th", tag("span", name[:40])) for name in matrix.columns))
    )
    return tag("table", header, tag("tbody", *map(row, matrix.rows, matrix.values)), class_="matrix")


def _document(title: str, body: list[Html], live: bool) -> str:
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="refresh", content=_RELOAD_SECONDS) if live else Html(),
        tag("title", f"{title} · funcnet"),
        tag("style", Html(importlib.resources.files(__package__).joinpath("page.css").read_text())),
    ]
    return f"<!doctype html>\n{tag('html', tag('head', *head), tag('body', *body), lang='en')}\n"
