"""The one place that lifts what an earlier release stored to the current format. Files stay as they are.

To change a format, append a step to its list below. A step gets the stored contents and the folder that holds them.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from upr import files
from upr.errors import InputError

type Stored = dict[str, Any]


def _settings_used_by_0_2(config: Stored, folder: Path) -> Stored:
    """Release 0.2 did not store what cleaning changed, but its decisions say it."""
    if not (folder / "cleaning.npz").exists():
        return {}
    with np.load(folder / "cleaning.npz") as cleaning:
        decisions, share, has_teacher = cleaning["decisions"], float(cleaning["share"]), bool(cleaning["teacher"])
    prescribed, distinct = np.sum(decisions == -1), np.sum(decisions != -3)
    factor = (1 - share) * prescribed / distinct if prescribed < distinct else min(prescribed, 1)
    used = {"prescription.p": float(config["prescription.p"] * factor)}
    if has_teacher:
        used["optimizer.lr_scale"] = config["optimizer.lr_scale"] / 3
        used["augmentation.shift"] = max(config["augmentation.shift"], config["data.size"] // 8)
        used["augmentation.cutout"] = max(config["augmentation.cutout"], config["data.size"] // 3)
    return used


def _run_1_to_2(run: Stored, folder: Path) -> Stored:
    config = dict(run["config"])
    config["optimizer.lr_scale"] = config.pop("train.pace", 1.0)
    config["data.rules"] = 1
    return run | {
        "config": config,
        "used": _settings_used_by_0_2(config, folder),
        "normalization": {"mean": run["moments"]["mean"], "std": run["moments"]["deviation"]},
    }


def _prepared_1_to_2(manifest: Stored, folder: Path) -> Stored:
    return manifest | {"frame": manifest["frame"] | {"squash": False, "white": 0.0, "rules": 1}}


def _sweep_1_to_2(index: Stored, folder: Path) -> Stored:
    """It does not say which cells were meant to share their labeled images, so each stands alone."""
    cell = ("row", "column", "grid", "tuned")
    return index | {"trials": [trial | {"data": repr([trial[name] for name in cell])} for trial in index["trials"]]}


_STEPS: dict[str, list[Callable[[Stored, Path], Stored]]] = {
    "run": [_run_1_to_2],
    "cleaning": [lambda arrays, folder: arrays | {"undecided": False}],
    "prepared": [_prepared_1_to_2],
    "sweep": [_sweep_1_to_2],
    "runs.csv": [
        lambda row, folder: row | {"p": ""},
        lambda row, folder: row | dict.fromkeys(("train_top5_error", "test_top5_error", "top5_gap"), ""),
    ],
}


def current(kind: str) -> int:
    """The format that this release writes."""
    return len(_STEPS[kind]) + 1


def lift(kind: str, stored: Stored, path: Path) -> Stored:
    """The contents of the file `path`, in the current format."""
    found = int(stored["format"])
    if not 1 <= found <= current(kind):
        raise InputError(f"{path} has format {found}, and this upr reads up to format {current(kind)}; upgrade upr.")
    for step in _STEPS[kind][found - 1 :]:
        stored = step(stored, path.parent)
    return stored | {"format": current(kind)}


def read_json(kind: str, path: Path) -> Stored:
    with files.stored(path):
        return lift(kind, files.read_json(path), path)
