"""A run's folder, and `run.json`: what a run is, apart from its weights. docs/runs.md describes the format."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np

from upr import config, files
from upr.data.views import Moments
from upr.errors import InputError

FORMAT = 1
RUN = "run.json"
RESULTS = "results.json"
THRESHOLD = "threshold.json"
TRAINED = "trained.npy"
CHECKPOINTS = "checkpoints"
LOG = "log.jsonl"
TENSORBOARD = "tensorboard"
CURVES = "curves.png"
BATCH = "batch.png"
FILES = (RUN, RESULTS, THRESHOLD, TRAINED, CHECKPOINTS, LOG, TENSORBOARD, CURVES, BATCH)

SOURCES = ("data.train", "data.validation", "data.test", "data.universum", "data.unknown")
# These may change when a run resumes. The data may move, since it is compared by content.
_FREE = (
    *SOURCES, "data.exclude", "data.wordnet", "data.resident_gib", "data.cache_gib", "model.weights", "note", "compare",
    "train.checkpoint_every", "train.evaluate_every", "train.log_every", "train.steps_per_call",
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Run:
    config: config.Config
    class_names: tuple[str, ...]
    moments: Moments
    fingerprints: dict[str, str]
    universum_classes: tuple[str, ...] = ()


def anchored(spec: str) -> str:
    """A source that means the same from any working directory."""
    return spec if not spec or spec.startswith(("tfds:", "digits:")) else os.path.abspath(os.path.expanduser(spec))


def write(folder: Path, run: Run, trained: np.ndarray) -> None:
    flat = config.flatten(run.config)
    described = {
        "format": FORMAT,
        "config": flat | {name: anchored(flat[name]) for name in SOURCES},
        "class_names": run.class_names,
        "moments": run.moments._asdict(),
        "fingerprints": run.fingerprints,
        "universum_classes": run.universum_classes,
    }
    files.write_json(folder / RUN, described)
    with files.replacing(folder / TRAINED) as temporary:
        np.save(temporary, trained)


def read(folder: Path) -> Run:
    if not (folder / RUN).is_file():
        raise InputError(f"{folder} holds no run (there is no {RUN}); give the folder that training wrote.")
    stored = files.read_json(folder / RUN)
    files.check_format(folder, stored.get("format"), FORMAT)
    moments = Moments(**{name: tuple(values) for name, values in stored["moments"].items()})
    settings = config.override(config.Config(), stored["config"])
    return Run(
        settings, tuple(stored["class_names"]), moments, stored["fingerprints"], tuple(stored["universum_classes"])
    )


def saved_steps(folder: Path) -> list[int]:
    """Newest first. Orbax gives a checkpoint its number only once it is whole."""
    return sorted((int(path.name) for path in (folder / CHECKPOINTS).glob("*") if path.name.isdecimal()), reverse=True)


def _different(folder: Path, what: str) -> InputError:
    return InputError(f"{folder} holds a different run ({what}); give another --workdir, or delete that folder.")


def earlier(folder: Path, settings: config.Config) -> Run | None:
    """The run that training in this folder would continue. One that died before it saved anything does not count."""
    if not (folder / RUN).exists():
        for name in FILES:
            if (folder / name).exists():
                raise InputError(f"{folder} is not a run's folder but has a {name} of its own; give another --workdir.")
        return None
    run = read(folder)
    if not (folder / RESULTS).exists() and not saved_steps(folder):
        return None
    old, new = config.flatten(run.config), config.flatten(settings)
    # Halving does not depend on the last step, so such a run can be made longer.
    longer = settings.train.halve_every and new["train.steps"] > old["train.steps"]
    for name in new:
        if old[name] != new[name] and name not in _FREE and not (name == "train.steps" and longer):
            raise _different(folder, f"its {name} is {old[name]!r}, not {new[name]!r}")
    return run


def check_same_data(folder: Path, run: Run, class_names: tuple[str, ...], fingerprints: dict[str, str]) -> None:
    for name in sorted(run.fingerprints | fingerprints):
        if run.fingerprints.get(name) != fingerprints.get(name):
            raise _different(folder, f"its data.{name} had other images or labels")
    if run.class_names != class_names:
        raise _different(folder, "its classes had other names")


def finished(folder: Path, settings: config.Config) -> dict[str, Any] | None:
    results = files.read_json(folder / RESULTS) if (folder / RESULTS).exists() else None
    return results if results and results["step"] == settings.train.steps else None
