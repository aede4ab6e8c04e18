"""What a sweep is, and the runs that it stands for. docs/sweeps.md describes the file."""

import dataclasses
import hashlib
import itertools
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from upr.config import POOL_FIELDS, SOURCES, Config, call, choose, find, flatten, load_config, override, validated
from upr.errors import InputError

type Overrides = Mapping[str, Any]
_POOL_FIELDS = (*POOL_FIELDS, "prescription.tau")


def methods(*names: str) -> dict[str, Overrides]:
    """A column for each of these prescriptions."""
    return {name: {"prescription.method": name} for name in names}


def data_of(config: str) -> dict[str, Any]:
    """A row with the labeled sets and the pool of another config."""
    flat = flatten(load_config(config))
    return {name: flat[name] for name in ("data.train", "data.test", "data.universum")}


@dataclasses.dataclass(kw_only=True, slots=True)
class Sweep:
    """Every row, under every point of `grid`, in every column, with every seed.

    Attributes:
        config: the config that all runs start from, by name or path.
        settings: overrides for all runs.
        rows: named overrides, such as data sets.
        columns: named overrides to compare. The first is the baseline.
        grid: values of further fields, crossed. Curves are drawn against the first that holds numbers.
        tune: values of fields, crossed, of which each cell reports the one with the lowest validation error.
        seeds: runs with the same seed are paired.
        equal: `steps`, or `labeled` to lengthen a run by 1 / (1 - p), so that all see as many labeled images.
    """

    config: str
    settings: Overrides = dataclasses.field(default_factory=dict)
    rows: Mapping[str, Overrides] = dataclasses.field(default_factory=lambda: {"": {}})
    columns: Mapping[str, Overrides] = dataclasses.field(default_factory=lambda: methods("none", "dustbin"))
    grid: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    tune: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    seeds: Sequence[int] = (0, 1, 2)
    equal: str = "steps"


class Trial(NamedTuple):
    """One place in a sweep. Trials with the same config, such as a baseline at each p, share a `folder`."""

    row: str
    column: str
    grid: dict[str, Any]
    tuned: dict[str, Any]
    config: Config
    folder: str


def load(name: str | os.PathLike[str]) -> Sweep:
    path = find(name, "sweeps")
    sweep = call(path, "get_sweep")
    if not isinstance(sweep, Sweep):
        raise InputError(f"get_sweep() in {path} returned {type(sweep).__name__}; return a upr.Sweep.")
    return sweep


def _crossed(fields: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(fields, values, strict=True)) for values in itertools.product(*fields.values())]


def _check(sweep: Sweep, overrides: Overrides) -> None:
    choose("The sweep's equal", sweep.equal, ("steps", "labeled"))
    for name, values in {"seeds": sweep.seeds, **sweep.grid, **sweep.tune}.items():
        if not (isinstance(values, list | tuple | range) and values and len(set(map(repr, values))) == len(values)):
            raise InputError(f"The sweep's {name} is {values!r}; give a list of different values.")
    for name, named in (("rows", sweep.rows), ("columns", sweep.columns)):
        if not (isinstance(named, Mapping) and named and all(isinstance(each, Mapping) for each in named.values())):
            raise InputError(f"The sweep's {name} is {named!r}; give a dict from each name to a dict of overrides.")
    fixed = [field for each in (*sweep.rows.values(), *sweep.columns.values()) for field in each]
    varied = ["seed", *sweep.grid, *sweep.tune]
    for field in varied:
        if [*varied, *fixed].count(field) > 1:
            raise InputError(f"The sweep varies {field} in two places; keep one.")
    if clashes := overrides.keys() & {*varied, *fixed}:
        raise InputError(
            f"The sweep varies {min(clashes)}, so it cannot be overridden; edit a copy of the sweep's file."
        )


def _replace_sources(config: Config, stand_ins: Mapping[str, str]) -> Config:
    """Slices and joins stay as they are."""
    if not stand_ins:
        return config
    whole = re.compile(rf"(?:^|(?<= \+ ))(?:{'|'.join(map(re.escape, stand_ins))})(?=$|\[|::| \+ )")
    flat = flatten(config)
    return override(config, {name: whole.sub(lambda m: stand_ins[m[0]], flat[name]) for name in SOURCES})


def _settled(config: Config, base: Config, equal: str) -> Config:
    """A run without a pool gets the base's pool settings, so that such runs are recognised as one."""
    config = validated(config)
    if not config.prescription.probability:
        flat = flatten(base)
        return override(config, {name: flat[name] for name in _POOL_FIELDS} | {"prescription.method": "none"})
    if equal == "labeled":
        config.train.steps = round(config.train.steps / (1 - config.prescription.probability))
        config.train.halve_every = round(config.train.halve_every / (1 - config.prescription.probability))
    return config


def _folder(*labels: object) -> str:
    """Readable, and safe whatever the labels are. The digest keeps apart labels that read alike."""
    words = re.sub(r"[^a-z0-9.]+", "-", " ".join(map(str, labels)).lower()).strip("-.")
    return f"{words[:100]}_{hashlib.sha256(repr(labels).encode()).hexdigest()[:6]}"


def trials(sweep: Sweep, overrides: Overrides, stand_ins: Mapping[str, str]) -> list[Trial]:
    """Seed by seed, so that a sweep that is cut short has whole pairs. `stand_ins` replaces sources by name."""
    _check(sweep, overrides)
    base = load_config(sweep.config, {**sweep.settings, **overrides, "compare": False})
    found: list[Trial] = []
    folders: dict[str, str] = {}
    replaced: set[str] = set()
    for seed, row, point, column, tuned in itertools.product(
        sweep.seeds, sweep.rows, _crossed(sweep.grid), sweep.columns, _crossed(sweep.tune)
    ):
        given = override(base, {**sweep.rows[row], **sweep.columns[column], **point, **tuned, "seed": seed})
        replaced |= {old for old, new in stand_ins.items() if _replace_sources(given, {old: new}) != given}
        config = _replace_sources(_settled(given, base, sweep.equal), stand_ins)
        if sweep.tune and not config.data.validation:
            raise InputError("The sweep tunes settings, but data.validation is empty; give held-out labeled images.")
        flat = flatten(given)
        point, tuned = ({name: flat[name] for name in fields} for fields in (point, tuned))
        if not config.prescription.probability:
            tuned = {name: value for name, value in tuned.items() if name not in _POOL_FIELDS}
        named = (
            f"{name.rpartition('.')[2]} {value}"
            for name, value in (point | tuned).items()
            if config.prescription.probability or name not in _POOL_FIELDS
        )
        folder = folders.setdefault(repr(config), _folder(row, column, *named, f"seed {seed}"))
        trial = Trial(str(row), str(column), point, tuned, config, folder)
        this_cell = found[-len(_crossed(sweep.tune)) :]
        if trial not in this_cell:  # Without a pool, candidates that differ only in the pool's settings are one.
            found.append(trial)
    if unread := stand_ins.keys() - replaced:
        raise InputError(
            f"No run of the sweep reads {min(unread)}; name a source as the sweep does, without its slice."
        )
    return found
