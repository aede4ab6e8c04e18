"""A sweep's report: Table 3's shape, paired differences, Figure 2's curves and a verdict."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from upr import files, outputs
from upr.studies import curves, paper, records, statistics, tables
from upr.studies.records import Record
from upr.studies.statistics import Cell, Mean
from upr.studies.tables import Table

RUNS = "runs.csv"
_ABSENT = "n/a"
_TABLE_3 = {"train_error": "train", "test_error": "test", "gap": "gap"}
_TOP_5 = ("train_top5_error", "test_top5_error", "top5_gap")
_EXTRAS = {
    "auroc": ("AUROC", ".1f"),
    "in_class_share": ("In-class estimate", ".2f"),
    "p": ("p used", ".3f"),
    "seconds": ("Seconds", ".0f"),
}


def _number(value: float | Mean | None, form: str = ".2f") -> str:
    return "" if value is None else format(value.value if isinstance(value, Mean) else value, form).replace("-", "−")


def _interval(mean: Mean | None) -> str:
    if mean is None or mean.margin is None:
        return ""
    return f"{_number(mean.value - mean.margin, '+.2f')} to {_number(mean.value + mean.margin, '+.2f')}"


def _settings(values: Mapping[str, Any]) -> list[str]:
    return [f"{name.rpartition('.')[2]} = {value}" for name, value in values.items()]


def _name(cell: Cell) -> str:
    return ", ".join(filter(None, [cell.row, *_settings(cell.grid)]))


def errors_table(lines: Sequence[Sequence[Cell]]) -> Table:
    columns = list(dict.fromkeys(cell.column for line in lines for cell in line))
    rows = []
    for line in lines:
        cells, first = {cell.column: cell for cell in line}, line[0]
        kinds = {"": _TABLE_3} | ({", top-5": _TOP_5} if first.row in paper.TOP_5 else {})
        for kind, names in kinds.items():
            ours = (cells[column].mean(name) if column in cells else None for column in columns for name in names)
            rows.append([(_name(first) or "Ours") + kind, *(_number(mean) or _ABSENT for mean in ours)])
            theirs = [paper.figures(first.row, column).get(name) for column in columns for name in names]
            if not first.grid and None not in theirs:
                rows.append([f"{first.row}{kind}, the paper's", *map(_number, theirs)])
    return Table([("", ["Error, %"]), *((column, list(_TABLE_3.values())) for column in columns)], rows)


def differences_table(cells: Sequence[Cell]) -> Table:
    """Columns that no cell fills are left out."""
    columns = {
        "Setting": [_name(cell) for cell in cells],
        "Method": [cell.column for cell in cells],
        "Chosen on validation": [", ".join(_settings(cell.tuned)) for cell in cells],
        "Seeds": [str(len(cell.runs)) for cell in cells],
        "Test error, %": [_number(cell.mean("test_error")) for cell in cells],
        "SD over seeds": [_number((mean := cell.mean("test_error")) and mean.deviation) for cell in cells],
        "Change, points": [_number(cell.difference(), "+.2f") for cell in cells],
        "95% interval": [_interval(cell.difference()) for cell in cells],
        "Relative change, %": [_number(cell.relative(), "+.1f") for cell in cells],
    } | {label: [_number(cell.mean(name), form) for cell in cells] for name, (label, form) in _EXTRAS.items()}
    if not any(columns["In-class estimate"]):  # Only cleaning makes a run take longer than its steps say.
        del columns["Seconds"]
    filled = {name: [text or _ABSENT for text in column] for name, column in columns.items() if any(column)}
    return Table([("", list(filled))], list(zip(*filled.values(), strict=True)))


def verdict(cells: Sequence[Cell]) -> str:
    """Of several comparisons it names no winner: the best of many test errors flatters itself."""
    compared = [(cell, mean) for cell in cells if (mean := cell.difference())]
    if not compared:
        return "No run has a finished baseline to be compared with."
    (cell, mean), signs = compared[0], [mean.sign for _, mean in compared if mean.margin is not None]
    baseline = cell.baseline and cell.baseline.column
    if len(compared) == 1:
        relation = {-1: "is lower than", 0: "cannot be told from", 1: "is higher than"}[mean.sign]
        doubt = f"95% interval {_interval(mean)}, {mean.seeds} seeds" if signs else "one seed, so no interval"
        return (
            f"The test error of {cell.column} {relation} that of {baseline}: {_number(mean, '+.2f')} points ({doubt})."
        )
    count = sum(mean.value < 0 for _, mean in compared)
    lower = f"Test error is lower than that of {baseline} in {count} of {len(compared)} cells"
    if not signs:
        return f"{lower}; one seed gives no intervals."
    return f"{lower}; by 95% intervals, {signs.count(-1)} are lower and {signs.count(1)} higher."


def _cell_figures(cell: Cell) -> dict[str, Any]:
    difference = cell.difference()
    ends = (
        (difference.value - difference.margin, difference.value + difference.margin)
        if difference and difference.margin is not None
        else (None, None)
    )
    theirs = {} if cell.grid else paper.figures(cell.row, cell.column)
    return {
        "row": _name(cell),
        "column": cell.column,
        "chosen": ", ".join(_settings(cell.tuned)),
        "seeds": len(cell.runs),
        **{name: (mean := cell.mean(name)) and mean.value for name in records.FIGURES},
        "difference": difference and difference.value,
        "difference_low": ends[0],
        "difference_high": ends[1],
        **{f"papers_{name}": theirs.get(name) for name in _TABLE_3},
    }


def _write(folder: Path, stem: str, found: Sequence[Record]) -> str:
    lines = statistics.lines(found)
    cells = [cell for line in lines for cell in line]
    both = errors_table(lines), differences_table(cells)
    missing = sum(not record.figures for record in found)
    notes = [
        f"Means over seeds. Differences are in points of test error from {found[0].column}, paired by seed.",
        records.EQUAL[found[0].equal],
    ]
    if missing:
        notes.append(f"{missing} of the {len(found)} trials have not finished, and are left out.")
    texts = (f"# {tables.markdown_text(found[0].sweep)}", *map(tables.markdown_text, (verdict(cells), " ".join(notes))))
    page = "\n\n".join(texts) + "\n\n" + "\n".join(map(tables.markdown, both))
    if field := curves.axis(points := curves.rows_as_grid(cells)):
        curves.draw(folder / f"{stem}.png", points, field)
        page += f"\n![Errors against the grid. Bars are one standard deviation over seeds.]({stem}.png)\n"
    files.write_text(folder / f"{stem}.md", page)
    files.write_text(folder / f"{stem}.tex", "\n".join(map(tables.latex, both)))
    figures = [_cell_figures(cell) for cell in cells]
    rounded = ([round(value, 4) if isinstance(value, float) else value for value in row.values()] for row in figures)
    files.write_csv(folder / f"{stem}.csv", list(figures[0]), rounded)
    return page


def report(
    sources: Sequence[str | os.PathLike[str]], output: str | os.PathLike[str], *, overwrite: bool = False
) -> list[str]:
    """Writes the tables and curves of sweeps' folders, or of `runs.csv` files, and returns each sweep's Markdown."""
    folder, paths = files.local_path(output), [Path(source).expanduser() for source in sources]
    sweeps: dict[str, list[Record]] = {}
    for path in paths:
        for found in statistics.grouped((records.read if path.is_file() else records.gather)(path), lambda r: r.sweep):
            stem = re.sub(r"[^\w-]+", "_", found[0].sweep[:60], flags=re.ASCII).lower() or "sweep"
            while stem in (*sweeps, Path(RUNS).stem) or (folder / f"{stem}.csv").resolve() in map(Path.resolve, paths):
                stem += "_"
            sweeps[stem] = found
    writes_runs = not outputs.is_among(folder / RUNS, paths)
    if writes_runs:
        outputs.guard(folder / RUNS, "list of runs", overwrite=overwrite)
    for stem in sweeps:
        others = [folder / f"{stem}{suffix}" for suffix in (".tex", ".csv", ".png")]
        outputs.guard(folder / f"{stem}.md", "sweep report", overwrite=overwrite, companions=others)
    pages = [_write(folder, stem, found) for stem, found in sweeps.items()]
    if writes_runs:
        records.write(folder / RUNS, [record for found in sweeps.values() for record in found])
    return pages
