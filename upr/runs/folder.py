"""A run's folder, and `run.json`: what a run is, apart from its weights. docs/runs.md describes the format."""

import dataclasses
import hashlib
import json
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from upr import console, files, migrations, user_code
from upr.config import CODE_FIELDS, POOL_FIELDS, SOURCES, Config, flatten, override
from upr.data.identity import Seen
from upr.data.images import Frame
from upr.data.specs import anchored
from upr.errors import InputError
from upr.pixels import Normalization

RUN = "run.json"
RESULTS = "results.json"
THRESHOLD = "threshold.json"
TRAINED = "trained.npy"
HELD_OUT = "held_out.npy"
ANSWERS = "answers.csv"
PREVIOUS = "previous_models"
SKETCHES = "trained_sketches.npy"
OLD_THRESHOLD = "threshold_before.json"
FITTED_SCORES = "fitted_scores"
CHECKPOINTS = "checkpoints"
DAMAGED = "damaged_checkpoints"
CODE = "run_code"
LOG = "log.jsonl"
TENSORBOARD = "tensorboard"
CURVES = "curves.png"
BATCH = "batch.png"
DECISIONS = "cleaning.npz"
DECISIONS_LIST = "cleaning.csv"
FILES = (
    RUN, RESULTS, THRESHOLD, TRAINED, CHECKPOINTS, DAMAGED, CODE, LOG, TENSORBOARD, CURVES, BATCH, DECISIONS,
    DECISIONS_LIST, SKETCHES, OLD_THRESHOLD, HELD_OUT, FITTED_SCORES,
)  # fmt: skip

_PATHS = ("data.answers", "data.exclude", "data.wordnet", "model.weights")
# These may change when a run resumes. Data and weights may move, since they are compared by content.
_FREE = (
    *SOURCES, *_PATHS, "data.exclude_classes", "data.resident_gib", "data.cache_gib", "note", "compare",
    "train.checkpoint_every", "train.evaluate_every", "train.log_every", "train.steps_per_call",
    "train.deterministic",
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Run:
    """`config` is what was asked for, and `used` has the settings that cleaning put in place of some of it."""

    config: Config
    class_names: tuple[str, ...]
    normalization: Normalization
    fingerprints: dict[str, str]
    universum_classes: tuple[str, ...] = ()
    used: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def key(self) -> str:
        """Equal for runs that would end at the same weights."""
        fixed = {name: value for name, value in flatten(self.config).items() if name not in _FREE}
        code = [found[0].read_text() for name in CODE_FIELDS if (found := user_code.split(fixed[name]))]
        data = {name: value for name, value in self.fingerprints.items() if name != "unknown"}
        return hashlib.sha256(json.dumps([fixed, code, self.class_names, data]).encode()).hexdigest()[:32]


def _code_copy(folder: Path, field: str) -> Path:
    return folder / CODE / f"{field.partition('.')[0]}.py"


def write(folder: Path, run: Run) -> None:
    """The folder gets a copy of each Python file that the config names."""
    flat = flatten(run.config)
    flat |= {name: anchored(flat[name]) for name in SOURCES}
    flat |= {name: anchored(flat[name]) for name in _PATHS if os.path.exists(os.path.expanduser(flat[name]))}
    if flat["data.answers"] == os.path.abspath(folder / ANSWERS):  # It moves with the folder.
        flat["data.answers"] = ""
    stored = {
        "format": migrations.current("run"),
        "config": flat,
        "used": run.used,
        "class_names": run.class_names,
        "normalization": run.normalization._asdict(),
        "fingerprints": run.fingerprints,
        "universum_classes": run.universum_classes,
    }
    files.write_json(folder / RUN, stored)
    for field in CODE_FIELDS:
        if found := user_code.split(flat[field]):
            with files.replacing(_code_copy(folder, field)) as temporary:
                temporary.write_bytes(found[0].read_bytes())


def read(folder: Path) -> Run:
    if not (folder / RUN).is_file():
        raise InputError(f"{folder} holds no run (there is no {RUN}); give the folder that training wrote.")
    stored = migrations.read_json("run", folder / RUN)
    with files.stored(folder / RUN):
        return Run(
            override(Config(), stored["config"]),
            tuple(stored["class_names"]),
            Normalization(**{name: tuple(values) for name, values in stored["normalization"].items()}),
            dict(stored["fingerprints"]),
            tuple(stored["universum_classes"]),
            dict(stored["used"]),
        )


def with_own_answers(folder: Path, config: Config) -> Config:
    """`data.answers` defaults to the folder's own file, once a review has made it."""
    is_default = not config.data.answers and (folder / ANSWERS).exists()
    return override(config, {"data.answers": folder / ANSWERS}) if is_default else config


def config_used(folder: Path, run: Run, *, trust_code: bool) -> Config:
    """The settings that the run trained with, naming the folder's own copies of its code."""
    changes, flat = dict(run.used), flatten(run.config)
    for field in CODE_FIELDS:
        if found := user_code.split(flat[field]):
            if not trust_code:
                raise InputError(
                    f"Opening {folder} would run its {_code_copy(folder, field)}; if you trust that code, add "
                    "--trust_code, or trust_code=True in Python."
                )
            changes[field] = f"{_code_copy(folder, field)}:{found[1]}"
    return with_own_answers(folder, override(run.config, changes))


def saved_steps(folder: Path) -> list[int]:
    """Newest first. Orbax gives a checkpoint its number only once it is whole."""
    names = os.listdir(folder / CHECKPOINTS) if (folder / CHECKPOINTS).exists() else []
    return sorted((int(name) for name in names if name.isdecimal()), reverse=True)


def _different(folder: Path, what: str) -> InputError:
    return InputError(f"{folder} holds a different run ({what}); undo the change, or give another --workdir.")


def _check_same_settings(folder: Path, stored: Config, wanted: Config) -> None:
    old, new, free = flatten(stored), flatten(wanted), set(_FREE)
    if wanted.is_open_ended and new["train.steps"] > old["train.steps"]:
        free.add("train.steps")
    if not (stored.prescription.probability or wanted.prescription.probability):
        free.update(POOL_FIELDS)
    for field in CODE_FIELDS:
        old_code, new_code = user_code.split(old[field]), user_code.split(new[field])
        if old_code and new_code and old_code[1] == new_code[1]:
            if not user_code.is_same(_code_copy(folder, field), new_code[0]):
                raise _different(folder, f"{new_code[0]} differs from its {_code_copy(folder, field)}")
            free.add(field)
    if not wanted.data.white or wanted.model.has_kernel_head:  # It is measured.
        free.add("data.white")
    for name in new:
        if old[name] != new[name] and name not in (*free, "data.rules"):
            raise _different(folder, f"its {name} is {old[name]!r}, not {new[name]!r}")


def find_resumable(folder: Path, config: Config) -> Run | None:
    """The run that training in this folder would continue. One that died before it saved anything does not count."""
    if not (folder / RUN).exists():
        for name in FILES:
            if (folder / name).exists():
                raise InputError(f"{folder} is not a run's folder but has a {name} of its own; give another --workdir.")
        return None
    run = read(folder)
    if not (folder / RESULTS).exists() and not saved_steps(folder):
        return None
    _check_same_settings(folder, run.config, config)
    return run


def check_same_data(folder: Path, old: Run, new: Run) -> None:
    for name in ("train", "test", "universum", "validation"):
        if old.fingerprints.get(name) != new.fingerprints.get(name):
            raise _different(folder, f"its data.{name} had other images or labels")
    if old.fingerprints.get("answers") != new.fingerprints.get("answers"):
        raise _different(folder, "it had other answers")
    if old.fingerprints.get("weights") not in (None, new.fingerprints.get("weights")):  # Release 0.1 stored none.
        raise _different(folder, "it began from other weights")
    if old.class_names != new.class_names:
        raise _different(folder, "its classes had other names")


def is_refit(old: Run, new: Run) -> bool:
    """Whether the data has changed in a way that asks for a new model in the same folder.

    Any run follows its answers. One with the kernel head, which takes seconds, follows whatever its sources now hold.
    """
    before, now = flatten(old.config), flatten(new.config)
    same_places = all(
        anchored(before[name], os.path.realpath) == anchored(now[name], os.path.realpath)
        for name in SOURCES
        if name != "data.unknown"
    )
    changed = {
        name for name in old.fingerprints | new.fingerprints if old.fingerprints.get(name) != new.fingerprints.get(name)
    }
    changed |= {"train"} if old.class_names != new.class_names else set()
    follows = "answers" in changed or (new.config.model.has_kernel_head and bool(changed - {"unknown"}))
    return same_places and follows and "weights" not in changed


def set_aside(folder: Path) -> None:
    """Moves the model that is in `folder`, if there is one, into a numbered run folder within it."""
    if not saved_steps(folder):
        return
    taken = [int(path.name) for path in (folder / PREVIOUS).glob("*") if path.name.isdecimal()]
    place = folder / PREVIOUS / str(max(taken, default=0) + 1)
    place.mkdir(parents=True)
    shutil.copy(folder / RUN, place)  # It stays until it is replaced, so that the folder is always a run's.
    for name in (RESULTS, CHECKPOINTS, *FILES):
        if name != RUN and (folder / name).exists():
            (folder / name).rename(place / name)
    console.say(f"The model before this one is kept in {place}.")


def write_seen(folder: Path, seen: Seen) -> None:
    files.write_array(folder / TRAINED, seen.hashes)
    files.write_array(folder / SKETCHES, seen.sketches)


def read_seen(folder: Path, frame: Frame) -> Seen:
    with files.stored(folder / TRAINED):
        if not (folder / SKETCHES).exists():  # Releases up to 0.2 had none.
            return Seen(frame, np.load(folder / TRAINED), np.zeros((0, 2, 0), np.int8), by_name=True)
        return Seen(frame, np.load(folder / TRAINED), np.load(folder / SKETCHES))


def finished(folder: Path, steps: int) -> dict[str, Any] | None:
    """The results, if the run has reached this step."""
    if not (folder / RESULTS).exists():
        return None
    with files.stored(folder / RESULTS):
        results = files.read_json(folder / RESULTS)
        return results if results["step"] == steps else None
