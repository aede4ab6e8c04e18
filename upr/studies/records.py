"""The figures of a sweep's runs: gathered from its folder, or kept in one CSV file. docs/sweeps.md has the formats."""

import csv
import dataclasses
import hashlib
import io
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from upr import files, migrations
from upr.config import Config
from upr.errors import InputError
from upr.runs import folder as run_folder
from upr.studies.grid import Trial

INDEX = "sweep.json"
EQUAL = {
    "steps": "Runs with a pool take no more steps for it, so they see fewer labeled images.",
    "labeled": "Runs with a pool take more steps, so that they see as many labeled images.",
}
FIGURES = (
    "train_error", "test_error", "gap", "validation_error", "auroc", "in_class_share", "step", "seconds", "p",
    "train_top5_error", "test_top5_error", "top5_gap",
)  # fmt: skip
_LABELS = ("format", "sweep", "equal", "row", "column", "grid", "tuned", "seed")


@dataclasses.dataclass(frozen=True)
class Record:
    """One trial. `figures` is empty if its run has not finished. A sweep's first record is of its baseline column."""

    sweep: str
    equal: str
    row: str
    column: str
    grid: dict[str, Any]
    tuned: dict[str, Any]
    seed: int
    figures: dict[str, float]


def _labeled_data(config: Config) -> str:
    """Equal for runs that are meant to have the same labeled images."""
    data = config.data
    settings = (data.train, data.validation, data.test, data.size, data.max_aspect, data.fit, data.holdout)
    return hashlib.sha256(repr((settings, config.prescription.keep, config.model.frozen)).encode()).hexdigest()[:12]


def _check_same_data(folder: Path, trials: Sequence[dict[str, Any]]) -> None:
    """Seeds must share all their data, and runs that are compared their labeled images."""
    first: dict[str, tuple[str, str]] = {}
    for trial in trials:
        place = folder / trial["folder"]
        if not (run_folder.finished(place, trial["steps"]) and (place / run_folder.RUN).exists()):
            continue
        for name, fingerprint in run_folder.read(place).fingerprints.items():
            if name in ("train", "test"):
                group = [trial["data"], trial["row"], trial["grid"]]
            else:
                group = [trial[label] for label in ("row", "column", "grid", "tuned")]
            other, theirs = first.setdefault(repr([name, group]), (trial["folder"], fingerprint))
            if theirs != fingerprint:
                raise InputError(
                    f"{other} and {trial['folder']} in {folder} had different {name} data, so they cannot be compared; "
                    "move away the runs that had the wrong data, and run the sweep again."
                )


def write_index(folder: Path, name: str, equal: str, trials: Sequence[Trial]) -> None:
    listed = [
        {field: getattr(trial, field) for field in ("row", "column", "grid", "tuned", "folder")}
        | {"seed": trial.config.seed, "steps": trial.config.train.steps, "data": _labeled_data(trial.config)}
        for trial in trials
    ]
    index = {"format": migrations.current("sweep"), "sweep": name, "equal": equal, "trials": listed}
    if not (folder / INDEX).exists() or files.read_json(folder / INDEX) != index:
        files.write_json(folder / INDEX, index)


def _figures(folder: Path, trial: dict[str, Any]) -> dict[str, float]:
    results = run_folder.finished(folder / trial["folder"], trial["steps"]) or {}
    if results.get("resumed_from"):  # It timed only its last part.
        results["seconds"] = None
    if "train_top5_error" in results:
        results["top5_gap"] = results["test_top5_error"] - results["train_top5_error"]
    if "in_class_share" not in results:  # Only cleaning makes it differ from the sweep's own.
        results["p"] = None
    return {name: round(results[name], 4) for name in FIGURES if results.get(name) is not None}


def gather(folder: Path) -> list[Record]:
    if not (folder / INDEX).is_file():
        raise InputError(f"{folder} holds no sweep (there is no {INDEX}); give the folder that `upr sweep` wrote.")
    with files.stored(folder / INDEX):
        index = migrations.read_json("sweep", folder / INDEX)
        _check_same_data(folder, index["trials"])
        return [
            Record(
                index["sweep"], index["equal"], figures=_figures(folder, trial), **{n: trial[n] for n in _LABELS[3:]}
            )
            for trial in index["trials"]
        ]


def write(path: Path, records: Sequence[Record]) -> None:
    rows = (
        [
            migrations.current("runs.csv"),
            r.sweep,
            r.equal,
            r.row,
            r.column,
            json.dumps(r.grid),
            json.dumps(r.tuned),
            r.seed,
        ]
        + [r.figures.get(name) for name in FIGURES]
        for r in records
    )
    files.write_csv(path, [*_LABELS, *FIGURES], rows)


def _parse(cells: dict[str, str]) -> Record:
    sweep, equal, row, column = (files.from_text(cells[name]) for name in _LABELS[1:5])
    grid, tuned = (dict(json.loads(cells[name]).items()) for name in ("grid", "tuned"))
    figures = {name: float(cells[name]) for name in FIGURES if cells[name]}
    needed = {"train_error", "test_error", "gap"} | ({"validation_error"} if tuned else set())
    whole = not figures or needed <= figures.keys()
    if not (whole and equal in EQUAL and all(map(math.isfinite, figures.values()))):
        raise ValueError("a value is missing or out of range")
    return Record(sweep, equal, row, column, grid, tuned, int(cells["seed"]), figures)


def read(path: Path) -> list[Record]:
    reader, found = csv.DictReader(io.StringIO(files.read_text(path), newline="")), dict[str, Record]()
    try:
        for cells in reader:
            record = _parse(migrations.lift("runs.csv", cells, path))
            if found.setdefault(repr(dataclasses.replace(record, figures={})), record) is not record:
                raise ValueError("the same trial is listed twice")
    except InputError:
        raise
    except (csv.Error, AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"Line {reader.line_num} of {path} is not as `upr report` wrote it ({error!r}); give an unchanged copy."
        ) from error
    if not found:
        raise InputError(f"{path} lists no runs; give the runs.csv that `upr report` wrote.")
    return list(found.values())
