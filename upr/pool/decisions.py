"""What became of each pool image, and its two files in a run's folder."""

import dataclasses
import enum
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from upr import files, migrations
from upr.data.source import Source
from upr.errors import InputError
from upr.runs.folder import DECISIONS, DECISIONS_LIST


class Decision(enum.IntEnum):
    """A decision of 0 or more is a pseudo-label. These numbers are stored."""

    FOREIGN = -1
    DOUBTFUL = -2
    DUPLICATE = -3


@dataclasses.dataclass(frozen=True)
class Decisions:
    """For some `rows` of the pool, a class or a `Decision`; and for those with a class, the soft pseudo-label.

    `share` is the in-class share of the pool without its duplicates. The run goes on from a `teacher`'s weights.
    If the pool is `undecided`, none of it is used, and `share` is the blind estimate.
    """

    rows: np.ndarray
    decisions: np.ndarray
    share: float = 0.0
    teacher: bool = False
    undecided: bool = False
    classes: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 1), np.int32))
    weights: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 1), np.float32))

    @property
    def foreign(self) -> np.ndarray:
        return self.rows[self.decisions == Decision.FOREIGN]

    def summary(self) -> dict[str, Any]:
        counts = {f"pool_{kind.name.lower()}": int(np.sum(self.decisions == kind)) for kind in Decision}
        return {
            "in_class_share": None if self.undecided else self.share,
            **counts,
            "pool_model_labelled": len(self.classes),
        }

    def described(self, folder: Path) -> str:
        counts = (
            "Prescribed none of the above: {pool_foreign:,}; model-labelled: {pool_model_labelled:,}; left out: "
            "{pool_doubtful:,} doubtful, {pool_duplicate:,} duplicates."
        ).format_map(self.summary())
        return f"The pool looks {self.share:.0%} in-class. {counts} {folder / DECISIONS_LIST} lists them."

    def _listed(self, pool: Source, class_names: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        weights = iter(self.weights[:, 0].tolist())
        for row, decision in zip(self.rows.tolist(), self.decisions.tolist(), strict=True):
            if decision >= 0:
                yield pool.name(row), "model-labelled", class_names[decision], f"{next(weights):.3f}"
            else:
                yield pool.name(row), Decision(decision).name.lower(), "", ""

    def write(self, folder: Path, key: str, pool: Source, class_names: tuple[str, ...]) -> None:
        headers = ("path", "decision", "label", "weight")
        files.write_csv(folder / DECISIONS_LIST, headers, self._listed(pool, class_names))
        with files.replacing(folder / DECISIONS) as temporary:
            np.savez_compressed(temporary, format=migrations.current("cleaning"), stamp=key, **dataclasses.asdict(self))


def read(folder: Path) -> tuple[str, Decisions]:
    """The key of the run that they were made for, and the decisions."""
    path = folder / DECISIONS
    if not path.exists():
        raise InputError(f"{path} is missing, and the run cannot go on without it; restore it, or use a new folder.")
    with files.stored(path), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        stored = migrations.lift("cleaning", dict(archive), path)
        arrays = {name: stored[name] for name in ("rows", "decisions", "classes", "weights")}
        return str(stored["stamp"]), Decisions(
            share=float(stored["share"]), teacher=bool(stored["teacher"]), undecided=bool(stored["undecided"]), **arrays
        )
