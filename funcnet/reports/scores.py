"""What `evaluate` returns, as text."""

from collections.abc import Mapping, Sequence

from funcnet.util.types import Plain

_MOST_CONFUSED = 30  # classes; a wider matrix cannot be read in a terminal


def format_scores(scores: Mapping[str, Plain]) -> str:
    """The scores with each baseline's beside them, and then each table."""
    baselines = scores.get("baselines", {})
    rows = [["", "model", *baselines]] if baselines else []
    for name, value in scores.items():
        if not isinstance(value, dict | list):
            rows.append([name, value, *(other.get(name, "") for other in baselines.values())])
    parts = [
        format_table(rows) if baselines else "\n".join(f"{name:<20}{_cell(value)}" for name, value in rows)
    ]
    for name, entries in scores.items():
        if name.startswith("per_"):
            header = [name.removeprefix("per_"), *next(iter(entries.values()))]
            parts.append(format_table([header, *([key, *entry.values()] for key, entry in entries.items())]))
    if matrix := scores.get("confusion"):
        names = list(scores["per_class"])
        rows = [
            ["true \\ predicted", *names],
            *([name, *row] for name, row in zip(names, matrix, strict=True)),
        ]
        parts.append(
            format_table(rows) if len(names) <= _MOST_CONFUSED else "--json gives the confusion matrix."
        )
    return "\n\n".join(parts)


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value).replace("\n", "\\n")
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e9 else f"{value:.4g}"


def format_table(rows: Sequence[Sequence[object]], left: int = 1) -> str:
    """The first `left` columns are flush left."""
    cells = [list(map(_cell, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = (
        [*map(str.ljust, row[:left], widths), *map(str.rjust, row[left:], widths[left:])] for row in cells
    )
    return "\n".join("  ".join(line).rstrip() for line in lines)
