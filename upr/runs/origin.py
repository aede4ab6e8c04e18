"""The finished run that another is fine-tuned from, which `model.weights` names."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from upr.config import Config, flatten
from upr.data.datasets import Datasets
from upr.errors import InputError
from upr.runs import checkpoints
from upr.runs import folder as run_folder

_SAME = ("model.width", "model.options", "model.frozen", "data.size", "data.fit")


def named_by(weights: str) -> Path | None:
    """None if `model.weights` is anything but a run's folder."""
    folder = Path(weights).expanduser()
    return folder if weights and (folder / run_folder.RUN).is_file() else None


def _check(folder: Path, config: Config, data: Datasets) -> None:
    """The labeled images must be the same, or the first run might have trained on those that this one holds out."""
    run = run_folder.read(folder)
    theirs, ours = flatten(run.config), flatten(config)
    if not run_folder.finished(folder, run.config.train.steps):
        raise InputError(f"model.weights is {folder}, which is unfinished; run its training command to the end.")
    if run.config.model.has_kernel_head or config.model.has_kernel_head:
        raise InputError(f"The kernel head cannot be fine-tuned from {folder}; set model.head=linear in both runs.")
    for flat in (theirs, ours):  # A user's file may have moved.
        flat["model.name"] = flat["model.name"].rpartition(":")[2]
    for name in ("model.name", *_SAME):
        if theirs[name] != ours[name]:
            raise InputError(f"model.weights is {folder}, whose {name} is {theirs[name]!r}; give this run the same.")
    if (run.class_names, run.fingerprints["train"]) != (data.train.class_names, data.fingerprints["train"]):
        raise InputError(
            f"model.weights is {folder}, which trained on other labeled images; give this run the same data.train, "
            "data.test, data.validation and prescription.keep."
        )


def joined(folder: Path, config: Config, data: Datasets) -> Datasets:
    """`data` for a run that goes on from the one in `folder`, whose pool it has therefore seen too."""
    _check(folder, config, data)
    seen = run_folder.read_seen(folder, data.frame)
    parts = data.parts("validation", "test", "unknown")
    unseen: dict[str, Any] = {name: seen.unseen(part, own_split=True) for name, part in parts.items()}
    return dataclasses.replace(data, seen_before=seen.hashes, **unseen)


def variables(folder: Path, new: Any, num_classes: int) -> Any:
    """The run's last weights. If its outputs beyond the k classes are not those of `new`, the new ones are kept."""
    step, items = checkpoints.newest(folder, ["variables"]) or (0, {})
    if not run_folder.finished(folder, step):
        raise InputError(f"The last checkpoint of {folder} is lost or damaged; run its training command again.")
    found = items["variables"]
    for name, fresh in new["params"]["head"].items():
        if (old := found["params"]["head"][name]).shape != fresh.shape:
            found["params"]["head"][name] = np.concatenate([old[..., :num_classes], fresh[..., num_classes:]], axis=-1)
    checkpoints.check_shapes(folder, {"variables": found}, {"variables": new})
    return found
