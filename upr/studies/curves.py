"""The paper's Figure 2: errors and their gap against one field of a sweep."""

import dataclasses
import math
import re
from collections.abc import Sequence
from pathlib import Path

from upr import plots
from upr.studies.statistics import Cell, grouped

_PANELS = {"train_error": "Training error, %", "test_error": "Test error, %", "gap": "Gap, points"}
_DASHES = ("-", "--", ":", "-.")


def rows_as_grid(cells: Sequence[Cell]) -> Sequence[Cell]:
    """Rows such as `share 0.1` and `share 0.5` are an axis too."""
    matches = [match for cell in cells if (match := re.fullmatch(r"(.+) (\d{1,9}(?:\.\d+)?)", cell.row))]
    if axis(cells) or len(matches) < len(cells) or len({m[1] for m in matches}) > 1 or len({m[2] for m in matches}) < 2:
        return cells
    return [
        dataclasses.replace(c, row="", grid={m[1]: float(m[2]), **c.grid}) for c, m in zip(cells, matches, strict=True)
    ]


def axis(cells: Sequence[Cell]) -> str | None:
    """The first field of the grid that holds numbers."""
    return next((name for name in cells[0].grid if all(type(c.grid.get(name)) in (int, float) for c in cells)), None)


def _position(cell: Cell, field: str) -> float:
    """Cleaning may use another p than the one that was asked for."""
    used = cell.mean("p") if field == "prescription.p" else None
    return used.value if used else cell.grid[field]


def draw(path: Path, cells: Sequence[Cell], field: str) -> None:
    """A row of panels for each row, a colour for each column, and a dash for each setting of the other fields."""

    def others(cell: Cell) -> list[str]:
        return [f"{name.rpartition('.')[2]} {value}" for name, value in cell.grid.items() if name != field]

    rows, values = grouped(cells, lambda cell: cell.row), sorted({cell.grid[field] for cell in cells})
    with plots.drawing(path, len(rows), len(_PANELS), panel=(4.0, 3.8)) as panels:
        for row, row_panels in zip(rows, panels, strict=True):
            for axes, (figure, title) in zip(row_panels, _PANELS.items(), strict=True):
                for colour, column in enumerate(grouped(row, lambda cell: cell.column)):
                    for dash, series in enumerate(grouped(column, others)):
                        ordered = sorted(series, key=lambda cell: cell.grid[field])
                        means = [cell.mean(figure) for cell in ordered]
                        axes.errorbar(
                            [_position(cell, field) for cell in ordered],
                            [mean.value if mean else math.nan for mean in means],
                            [(mean and mean.deviation) or 0 for mean in means],
                            fmt=f"C{colour % 10}.{_DASHES[dash % len(_DASHES)]}",
                            label=", ".join([series[0].column, *others(series[0])]),
                        )
                if values[0] > 0 and values[-1] >= 50 * values[0]:
                    axes.set_xscale("log")
                    axes.set_xticks(values, map(str, values))
                axes.set(title=f"{row[0].row}: {title}".removeprefix(": "), xlabel=field)
                axes.grid(alpha=0.3)
        panels[0, 0].figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
