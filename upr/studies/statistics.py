"""From a sweep's runs to its cells: means over seeds, and differences from the baseline, paired by seed."""

import dataclasses
import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import scipy.special

from upr.studies.records import Record


class Mean(NamedTuple):
    """`margin` is half of Student's 95% interval. One value has no margin and no deviation."""

    value: float
    margin: float | None
    deviation: float | None
    seeds: int

    @property
    def sign(self) -> int:
        """0 unless the interval leaves out zero."""
        return 0 if self.margin is None or abs(self.value) <= self.margin else int(math.copysign(1, self.value))


def mean(values: Sequence[float]) -> Mean | None:
    if len(values) < 2:
        return Mean(values[0], None, None, 1) if values else None
    deviation = statistics.stdev(values)
    margin = float(scipy.special.stdtrit(len(values) - 1, 0.975)) * deviation / math.sqrt(len(values))
    return Mean(statistics.fmean(values), margin, deviation, len(values))


@dataclasses.dataclass(frozen=True)
class Cell:
    """The finished runs of one row, point of the grid and column, by seed, under the settings that tuning chose."""

    row: str
    grid: dict[str, Any]
    column: str
    tuned: dict[str, Any]
    runs: dict[int, dict[str, float]]
    baseline: Cell | None = None

    def mean(self, figure: str) -> Mean | None:
        return mean([run[figure] for run in self.runs.values() if figure in run])

    def difference(self, figure: str = "test_error") -> Mean | None:
        """Over the seeds that both this cell and its baseline have."""
        theirs = self.baseline.runs if self.baseline else {}
        return mean([run[figure] - theirs[seed][figure] for seed, run in self.runs.items() if seed in theirs])

    def relative(self) -> float | None:
        """The difference in test error, in percent of the baseline's on the same seeds."""
        theirs, difference = self.baseline.runs if self.baseline else {}, self.difference()
        base = mean([theirs[seed]["test_error"] for seed in self.runs if seed in theirs])
        return 100 * difference.value / base.value if difference and base and base.value else None


def grouped[T](items: Iterable[T], key: Callable[[T], Any]) -> list[list[T]]:
    """In order of first appearance."""
    groups: dict[str, list[T]] = {}
    for item in items:
        groups.setdefault(repr(key(item)), []).append(item)
    return list(groups.values())


def _chosen(records: list[Record]) -> Cell:
    """Test errors play no part. Only the candidates with the most finished seeds compete."""

    def merit(candidate: list[Record]) -> tuple[int, float]:
        return -len(candidate), sum(record.figures.get("validation_error", 0) for record in candidate)

    best = min(grouped((r for r in records if r.figures), lambda r: r.tuned), key=merit, default=[])
    first, runs = records[0], {record.seed: record.figures for record in best}
    return Cell(first.row, first.grid, first.column, best[0].tuned if best else {}, runs)


def lines(records: Sequence[Record]) -> list[list[Cell]]:
    """For each row and point of the grid, its cells. The first record's column is the baseline."""
    found = []
    for line in grouped(records, lambda record: (record.row, record.grid)):
        cells = [_chosen(cell) for cell in grouped(line, lambda record: record.column)]
        baseline = next((cell for cell in cells if cell.column == records[0].column), None)
        found.append([cell if cell is baseline else dataclasses.replace(cell, baseline=baseline) for cell in cells])
    return found
