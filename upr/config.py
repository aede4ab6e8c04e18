"""The settings of a run, as typed dataclasses. docs/configuration.md describes each field."""

import copy
import dataclasses
import difflib
import functools
import importlib.util
import json
import math
import numbers
import os
import typing
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from upr import user_code
from upr.errors import InputError


# Slots turn a mistyped field into an error.
@dataclasses.dataclass(slots=True)
class Data:
    train: str = ""
    validation: str = ""
    test: str = ""
    universum: str = ""
    unknown: str = ""
    answers: str = ""
    size: int = 32
    max_aspect: float = 1.0
    fit: str = "crop"
    holdout: float = 0.15
    universum_limit: int = 0
    exclude: str = ""
    exclude_classes: str = ""
    rotated_copies: int = 0
    wordnet: str = "data/wordnet.is_a.txt"
    keep_descendants: bool = False
    resident_gib: float = 2.0
    cache_gib: float = 16.0
    white: float = 0.0
    rules: int = 2


@dataclasses.dataclass(slots=True)
class Augmentation:
    flip: str = "random"
    scale: float = 1.2
    shift: int = 0
    cutout: int = 0
    ops: str = ""


@dataclasses.dataclass(slots=True)
class Prescription:
    method: str = "dustbin"
    p: float = 0.2
    tau: float = 0.0
    clean: str = "auto"
    keep: float = 0.0
    options: dict = dataclasses.field(default_factory=dict)

    @property
    def probability(self) -> float:
        """That a slot holds a universum image."""
        return 0.0 if self.method == "none" else self.p

    @property
    def cleans(self) -> bool:
        return self.probability > 0 and self.clean == "auto"


@dataclasses.dataclass(slots=True)
class Cleaning:
    look_alikes: float = 0.12
    pilot_steps: float = 0.2
    teacher_steps: float = 0.7
    teacher_p: float = 0.02
    temperature: float = 0.5
    student_lr_scale: float = 1 / 3
    student_shift: float = 1 / 8
    student_cutout: float = 1 / 3


@dataclasses.dataclass(slots=True)
class Model:
    name: str = "fastnet"
    width: float = 1.0
    dropout: bool = False
    weights: str = ""
    frozen: bool = False
    head: str = "linear"
    landmarks: int = 4096
    options: dict = dataclasses.field(default_factory=dict)

    @property
    def has_kernel_head(self) -> bool:
        return self.frozen and self.head == "kernel"


@dataclasses.dataclass(slots=True)
class Optimizer:
    name: str = ""
    schedule: str = ""
    warmup_steps: int = 0
    weight_decay: float = 0.0
    clip_norm: float = 0.0
    ema_decay: float = 0.0
    lr_scale: float = 1.0
    backbone_lr_scale: float = 0.0
    options: dict = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(slots=True)
class Train:
    steps: int = 1000
    batch_size: int = 32
    precision: str = "float32"
    learning_rate: float = 0.0
    halve_every: int = 0
    label_smoothing: float = 0.0
    checkpoint_every: int = 1000
    evaluate_every: int = 0
    log_every: int = 50
    steps_per_call: int = 0
    deterministic: bool = True


@dataclasses.dataclass(slots=True)
class Config:
    seed: int = 0
    note: str = ""
    compare: bool = False
    test_views: int = 1
    data: Data = dataclasses.field(default_factory=Data)
    augmentation: Augmentation = dataclasses.field(default_factory=Augmentation)
    prescription: Prescription = dataclasses.field(default_factory=Prescription)
    model: Model = dataclasses.field(default_factory=Model)
    train: Train = dataclasses.field(default_factory=Train)
    optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)
    cleaning: Cleaning = dataclasses.field(default_factory=Cleaning)

    @property
    def is_open_ended(self) -> bool:
        """Whether the schedule does not depend on the last step, so that the run can be made longer."""
        return self.optimizer.schedule in ("halving", "constant") or bool(
            not self.optimizer.schedule and self.train.halve_every
        )


SOURCES = ("data.train", "data.validation", "data.test", "data.universum", "data.unknown")
# Without a pool these have no effect.
POOL_FIELDS = (
    "prescription.p",
    "prescription.clean",
    "data.universum",
    "data.universum_limit",
    "data.exclude_classes",
    "data.rotated_copies",
    *(f"cleaning.{field.name}" for field in dataclasses.fields(Cleaning)),
)
# These may be FILE.py:NAME.
CODE_FIELDS = ("model.name", "prescription.method", "optimizer.name")


def flatten(config: Any, prefix: str = "") -> dict[str, Any]:
    """Every field by its dotted name."""
    flat: dict[str, Any] = {}
    for field in dataclasses.fields(config):
        value, name = getattr(config, field.name), prefix + field.name
        flat |= flatten(value, f"{name}.") if dataclasses.is_dataclass(value) else {name: value}
    return flat


def _convert(name: str, value: Any, kind: type) -> Any:
    """`value` as the field's type. Text is parsed, as it comes from the command line."""
    try:
        if kind is str:
            return os.fspath(value)
        if kind is dict:  # As it would come back from `run.json`.
            return {**json.loads(value if isinstance(value, str) else json.dumps(value, allow_nan=False))}
        if kind is bool:
            return {"true": True, "1": True, "false": False, "0": False}[str(value).lower()]
        if isinstance(value, str | numbers.Real) and math.isfinite(number := float(value)) and kind(number) == number:
            return kind(number)
    except KeyError, TypeError, ValueError:
        pass
    wanted = {str: "text", bool: "true or false", int: "a whole number", float: "a finite number"}
    raise InputError(f"{name} is {value!r}; give {wanted.get(kind, 'a JSON object')}.")


def override(config: Config, values: Mapping[str, Any]) -> Config:
    """A copy of `config` with the given dotted fields replaced."""
    config, known = copy.deepcopy(config), flatten(config)
    for name, value in values.items():
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            remedy = f"did you mean {close[0]}?" if close else "`upr train --help` lists the fields."
            raise InputError(f"The config has no field {name}; {remedy}")
        *path, last = name.split(".")
        owner = functools.reduce(getattr, path, config)
        setattr(owner, last, _convert(name, value, typing.get_type_hints(type(owner))[last]))
    return config


def find(name: str | os.PathLike[str], folder: str = "") -> Path:
    """A file, or the shipped one that `X`, `X.py` or `configs/X.py` names."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    package = importlib.util.find_spec("upr.configs")
    shipped = (
        Path(package.origin).parent if package and package.origin else Path(__file__).parents[1] / "configs"
    ) / folder
    names = sorted(file.stem for file in shipped.glob("[!_]*.py"))
    if path.stem in names and path.parent in (Path(), Path("configs", folder)):
        return shipped / f"{path.stem}.py"
    raise InputError(f"There is no file {name}; give a path, or one of {', '.join(names)}.")


def call(path: Path, function: str) -> Any:
    """The result of a function that a user's Python file defines."""
    defined = user_code.load(path, function)
    try:
        return defined()
    except Exception as error:
        raise InputError(f"{path} must define a working {function}(), but raised {error!r}.") from error


def load_config(name: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> Config:
    """The config in a file, or a shipped one by name, with overrides such as `{"prescription.p": 0.3}`."""
    path = find(name)
    config = call(path, "get_config")
    if not isinstance(config, Config):
        raise InputError(f"get_config() in {path} returned {type(config).__name__}; return a upr.config.Config.")
    return override(config, overrides or {})


def choose(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise InputError(f"{name} is {value!r}; choose one of {', '.join(map(str, choices))}.")


_POSITIVE = (
    "data.size",
    "model.width",
    "model.landmarks",
    "optimizer.lr_scale",
    "cleaning.temperature",
    "cleaning.student_lr_scale",
    "train.steps",
    "train.batch_size",
    "train.checkpoint_every",
    "train.log_every",
)
_FRACTIONS = (
    "prescription.p", "prescription.keep", "data.holdout", "train.label_smoothing", "optimizer.ema_decay",
    "cleaning.look_alikes", "cleaning.teacher_p", "cleaning.student_shift", "cleaning.student_cutout",
)  # fmt: skip
_RATIOS = ("data.max_aspect", "augmentation.scale")


def validated(config: Config) -> Config:
    """A copy whose fields have their declared types. Refuses what is wrong whatever the data and the devices are."""
    config = override(config, flatten(config))
    for name, value in flatten(config).items():
        if name in _FRACTIONS and not 0 <= value < 1:
            raise InputError(f"{name} is {value}; give a value in [0, 1).")
        if name in _POSITIVE and value <= 0:
            raise InputError(f"{name} is {value}; give a value above 0.")
        least = 1 if name in _RATIOS else 0
        if isinstance(value, int | float) and name != "prescription.tau" and value < least:
            raise InputError(f"{name} is {value}; give {least} or more.")
    choose("prescription.clean", config.prescription.clean, ("auto", "off"))
    choose("augmentation.flip", config.augmentation.flip, ("random", "alternate", "none"))
    choose("train.precision", config.train.precision, ("float32", "bfloat16"))
    choose("model.head", config.model.head, ("linear", "kernel"))
    choose("data.rotated_copies", config.data.rotated_copies, range(4))
    choose("data.rules", config.data.rules, (1, 2))
    if config.seed >= 2**32:
        raise InputError(f"seed is {config.seed}; give one below 2^32.")
    for name in ("shift", "cutout"):
        if (value := getattr(config.augmentation, name)) >= config.data.size:
            raise InputError(f"augmentation.{name} is {value}; give less than data.size.")
    if config.train.steps * config.train.batch_size >= 2**31:
        raise InputError("train.steps × train.batch_size reaches 2^31 images, which a run cannot count; lower one.")
    if not config.data.train:
        raise InputError("data.train is empty; give the labeled images with --config.data.train=SOURCE.")
    if config.prescription.probability and not config.data.universum:
        raise InputError(
            f"prescription.method is {config.prescription.method} with p = {config.prescription.p}, but data.universum "
            "is empty; give a pool with --config.data.universum=SOURCE, or set --config.prescription.method=none."
        )
    return config
