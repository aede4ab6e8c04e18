"""Opening a source for its labels: choosing its split, and refusing labels that could be read in two ways."""

import dataclasses
import re

import numpy as np

from upr import console
from upr.config import Data
from upr.data import identity, labels, opening, specs
from upr.data.images import Frame
from upr.data.readers import layout
from upr.data.source import Source
from upr.errors import InputError

_MISSING = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "?")
_STRAY_DISPUTES = 0.02  # Public data sets have a few pictures under two labels.


def _is_of_files(source: Source) -> bool:
    """Whether a person named its classes. Arrays and TFDS sets are taken as they are."""
    return source.reader.stamp(np.arange(0), str) is not None and not source.spec.startswith(specs.SCHEMES)


def _split_of(source: Source, role: str) -> str | None:
    names = [name for name in source.splits if layout.role(name) == role]
    if len(names) > 1:
        raise InputError(f"{source.spec} has the splits {' and '.join(names)}; add ::split= and one of them.")
    return names[0] if names else None


def _held_out_splits(source: Source, class_names: tuple[str, ...]) -> list[str]:
    """The test split and then the validation split, of those that have labels. A contest's test split has none."""
    names = filter(None, (_split_of(source, role) for role in ("test", "validation")))
    found = (specs.with_option(source.spec, "split", name) for name in names)
    return [spec for spec in found if set(opening.open_source(spec).class_names) & set(class_names)]


def with_splits(data: Data) -> Data:
    """`data` with each split in its own field, if `data.train` has several. A field that is given stays as it is."""
    if data.rules == 1 or not specs.may_have_splits(data.train):
        return data
    with specs.in_field("train", ""):
        source = opening.open_source(data.train)
        split = _split_of(source, "train")
        if not split:
            return data
        train = specs.with_option(data.train, "split", split)
        test, validation, *_ = [*_held_out_splits(source, opening.open_source(train).class_names), "", ""]
    return dataclasses.replace(data, train=train, test=data.test or test, validation=data.validation or validation)


def _check_names(source: Source) -> None:
    by_form: dict[str, str] = {}
    for name in source.class_names:
        if name in _MISSING:
            raise InputError(
                f"{source.spec} has the label {name}, which may mean that it is missing; move those pictures to the "
                "pool, or give the class another name."
            )
        if (other := by_form.setdefault(re.sub(r"[\s_]+", " ", name).strip().casefold(), name)) != name:
            raise InputError(f"{source.spec} has the classes {other!r} and {name!r}; spell them alike, or less alike.")


def open_labeled(spec: str, data: Data, role: str = "test") -> Source:
    source = opening.open_source(spec)
    if data.rules > 1 and source.splits and role != "train" and (split := _split_of(source, role)):
        source = opening.open_source(specs.with_option(spec, "split", split))
    if data.rules > 1 and source.splits:
        raise InputError(f"{spec} holds the splits {', '.join(source.splits)}; add ::split= and one of them.")
    if source.doubt and (data.rules > 1 or source.labels is None):
        raise InputError(f"In {spec}, {source.doubt}.")
    if data.rules > 1 and _is_of_files(source):
        _check_names(source)
    if source.labels is None or not len(strays := np.flatnonzero(source.labels == -1)[:100]):
        return source
    _, errors = source.try_read(strays, Frame(1))  # A LICENSE beside the class folders has no class, and is no picture.
    for position, why in errors.items():
        console.say(f"Left out {source.name(position)}: {why}.")
    return source.select(np.delete(np.arange(len(source)), list(errors)))


def check_no_class_lost(listed: Source, readable: Source) -> None:
    if lost := np.setdiff1d(labels.of(listed), labels.of(readable)).tolist():
        raise InputError(
            f"No picture of the class {listed.class_names[lost[0]]} in {listed.spec} can be read; mend them, or take "
            "the class out."
        )


def without_disputed(source: Source, frame: Frame) -> Source:
    """`source` without a few pictures that it has under two labels. More are refused."""
    if not _is_of_files(source):
        return source
    hashes, given = identity.image_hashes(source, frame)[:, 0], labels.of(source)
    _, first, group = np.unique(hashes, return_index=True, return_inverse=True)
    differs = given != given[first][group]
    if not differs.any():
        return source
    disputed, one = np.isin(group, group[differs]), differs.argmax()
    pair = " and ".join(f"{source.name(row)} ({source.class_names[given[row]]})" for row in (first[group[one]], one))
    found = f"{disputed.sum():,} pictures that {source.spec} has under two labels, such as {pair}"
    if disputed.mean() > _STRAY_DISPUTES:
        raise InputError(f"There are {found}; keep each under one.")
    console.say(f"Left out {found}.")
    return source.select(np.flatnonzero(~disputed))


def reading(source: Source, *, most_classes: int = 30) -> list[str]:
    """What was understood of a source, for a person to check."""
    lines = [f"{len(source):,} images in {source.spec}."]
    if source.labels is not None:
        valid = source.labels[(source.labels >= 0) & (source.labels < len(source.class_names))]
        counts = np.bincount(valid, minlength=len(source.class_names))
        listed = [f"{name} ({count:,})" for name, count in zip(source.class_names, counts, strict=True)]
        rest = f", and more, of {counts.min():,} to {counts.max():,} images" if len(listed) > most_classes else ""
        lines.append(f"Classes ({len(listed):,}): {', '.join(listed[:most_classes])}{rest}.")
        if len(valid) < len(source):
            lines.append(f"{len(source) - len(valid):,} have no class.")
    return [*lines, *source.notes]
