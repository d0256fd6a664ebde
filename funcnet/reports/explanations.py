"""What `explain` returns, as bars for a page or a terminal."""

from collections.abc import Mapping, Sequence

from funcnet.reports.figures import Bar, Bars, shortened
from funcnet.util.types import Plain

_SPLITS = {"train": "training ", "valid": "validation ", "test": "test ", None: ""}
_LONGEST_LABEL, _WIDEST_BAR = 80, 20


def importance_bars(found: Mapping[str, Plain], most: int) -> list[Bars]:
    """A figure for each output, of its `most` important columns or words."""
    figures, sample = [], f"{found['count']:,} {_SPLITS[found['split']]}"
    for output in found["outputs"]:
        measure = _measure(found, output)
        if "words" in output:
            toward = output["toward"] + (f" {measure}" if found["objective"] == "regression" else "")
            title = f"Words that push toward {toward}"
            note = f"Mean contribution to {measure} where a word occurs, in {sample}texts"
            note += ", shrunk for rare words."
            bars = [Bar(_label(w), w["importance"], f"in {w['count']:,}") for w in output["words"][:most]]
        else:
            title, note = "Importance of the columns", f"Mean absolute contribution to {measure}"
            note += f", over {sample}rows."
            columns = sorted(output["columns"], key=lambda column: "together" in column)
            bars = [Bar(_label(c), c["importance"], _direction(found, c)) for c in columns[:most]]
            note += f" The first {most} of {len(columns):,} are shown." if len(columns) > most else ""
        figures.append(Bars(title, [note], bars, signed=False))
    return figures


def example_bars(record: Mapping[str, Plain], name: str, most: int) -> list[Bars]:
    """A figure for each output. Beyond the `most` largest contributions, one bar holds the rest."""
    figures, prediction = [], record["prediction"]
    answer = ", ".join(map(shortened, prediction if isinstance(prediction, list) else [prediction]))
    for output in record["outputs"]:
        parts = sorted(output["contributions"], key=lambda p: ("together" in p, -abs(p["contribution"])))
        bars = [Bar(_label(part), part["contribution"]) for part in parts]
        if len(bars) > most:
            bars[most - 1 :] = [Bar("all others", sum(bar.value for bar in bars[most - 1 :]))]
        digits = ".6g" if record["objective"] == "regression" else ".3f"
        value, baseline = (format(output[key], digits) for key in ("value", "baseline"))
        notes = [f"“{shortened(record['text'])}”"] if "text" in record else []
        notes.append(f"From a baseline of {baseline}, {_measure(record, output)} comes to {value}.")
        figures.append(Bars(f"{name}, predicted: {answer or 'no label'}", notes, bars, signed=True))
    return figures


def _measure(record: Mapping[str, Plain], output: Mapping[str, Plain]) -> str:
    if record["objective"] == "regression":
        return str(output["output"])
    return "the probabilities" if output["output"] is None else f"the probability of {output['output']}"


def _direction(found: Mapping[str, Plain], column: Mapping[str, Plain]) -> str:
    if (toward := column["toward"]) is None:
        return ""
    if found["objective"] == "classification":
        return f"more favours {toward}"
    return "more raises it" if toward == "higher" else "more lowers it"


def _label(part: Mapping[str, Plain]) -> str:
    label = part["word"] if "word" in part else part["column"]
    if "cell" in part:
        cell = part["cell"]
        label += " is missing" if cell is None else f" = {cell if isinstance(cell, str) else f'{cell:.7g}'}"
    return label if len(label) <= _LONGEST_LABEL else f"{label[:_LONGEST_LABEL]}…"


def format_bars(figures: Sequence[Bars]) -> str:
    """A user's text comes last on its line, where its width does not matter, and stays on that line."""
    blocks = []
    for figure in figures:
        lines, numbers = [figure.title, *figure.notes], figure.numbers
        width = max(map(len, numbers), default=0)
        for bar, number, share in zip(figure.bars, numbers, figure.shares, strict=True):
            drawn = ("░" if bar.value < 0 else "█") * round(_WIDEST_BAR * share)
            note = f"  ({bar.note})" if bar.note else ""
            lines.append(f"  {number:>{width}}  {drawn:<{_WIDEST_BAR}}  {bar.label}{note}")
        blocks.append("\n".join(line.replace("\n", "\\n") for line in lines))
    return "\n\n".join(blocks)
