"""A run's folder, and `run.json`: what a run is, apart from its weights. docs/runs.md describes the format."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from upr import config, files
from upr.data.specs import anchored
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
DECISIONS = "cleaning.npz"
DECISIONS_LIST = "cleaning.csv"
FILES = (RUN, RESULTS, THRESHOLD, TRAINED, CHECKPOINTS, LOG, TENSORBOARD, CURVES, BATCH, DECISIONS, DECISIONS_LIST)

# These may change when a run resumes. Data and weights may move, since they are compared by content.
_FREE = (
    *config.SOURCES, "data.exclude", "data.wordnet", "data.resident_gib", "data.cache_gib", "model.weights", "note",
    "compare", "train.checkpoint_every", "train.evaluate_every", "train.log_every", "train.steps_per_call",
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Run:
    config: config.Config
    class_names: tuple[str, ...]
    moments: Moments
    fingerprints: dict[str, str]
    universum_classes: tuple[str, ...] = ()

    @property
    def stamp(self) -> str:
        """Equal for runs that would end at the same weights."""
        fixed = {name: value for name, value in config.flatten(self.config).items() if name not in _FREE}
        return hashlib.sha256(repr((fixed, self.class_names, self.fingerprints)).encode()).hexdigest()[:32]


def write(folder: Path, run: Run) -> None:
    flat = config.flatten(run.config)
    described = {
        "format": FORMAT,
        "config": flat | {name: anchored(flat[name]) for name in config.SOURCES},
        "class_names": run.class_names,
        "moments": run.moments._asdict(),
        "fingerprints": run.fingerprints,
        "universum_classes": run.universum_classes,
    }
    files.write_json(folder / RUN, described)


def write_marks(folder: Path, trained: np.ndarray) -> None:
    with files.replacing(folder / TRAINED) as temporary:
        np.save(temporary, trained)


def read(folder: Path) -> Run:
    if not (folder / RUN).is_file():
        raise InputError(f"{folder} holds no run (there is no {RUN}); give the folder that training wrote.")
    with files.stored(folder / RUN):
        stored = files.read_json(folder / RUN)
        files.check_format(folder, stored["format"], FORMAT)
        moments = Moments(**{name: tuple(values) for name, values in stored["moments"].items()})
        settings, names = config.override(config.Config(), stored["config"]), tuple(stored["class_names"])
        return Run(settings, names, moments, dict(stored["fingerprints"]), tuple(stored["universum_classes"]))


def saved_steps(folder: Path) -> list[int]:
    """Newest first. Orbax gives a checkpoint its number only once it is whole."""
    return sorted((int(path.name) for path in (folder / CHECKPOINTS).glob("*") if path.name.isdecimal()), reverse=True)


def _different(folder: Path, what: str) -> InputError:
    return InputError(f"{folder} holds a different run ({what}); undo the change, or give another --workdir.")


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
    pool = run.config.prescription.share or settings.prescription.share
    free = (*_FREE, *["train.steps"] * bool(longer), *(() if pool else config.POOL_FIELDS))
    for name in new:
        if old[name] != new[name] and name not in free:
            raise _different(folder, f"its {name} is {old[name]!r}, not {new[name]!r}")
    return run


def check_same_data(folder: Path, old: Run, new: Run) -> None:
    for name in sorted((old.fingerprints | new.fingerprints).keys() - {"weights"}):
        if old.fingerprints.get(name) != new.fingerprints.get(name):
            raise _different(folder, f"its data.{name} had other images or labels")
    if old.fingerprints.get("weights") not in (None, new.fingerprints.get("weights")):  # Release 0.1 stored none.
        raise _different(folder, "it began from other pretrained weights")
    if old.class_names != new.class_names:
        raise _different(folder, "its classes had other names")


def finished(folder: Path, steps: int) -> dict[str, Any] | None:
    if not (folder / RESULTS).exists():
        return None
    with files.stored(folder / RESULTS):
        results = files.read_json(folder / RESULTS)
        return results if results["step"] == steps else None
