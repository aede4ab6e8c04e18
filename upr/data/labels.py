"""Checking labels, and matching classes between sources by name."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from upr.data.source import Source
from upr.errors import InputError

NONE_OF_THE_ABOVE = "none_of_the_above"


def of(source: Source) -> np.ndarray:
    """The labels of a source that must have one, in range, for every image."""
    if source.labels is None:
        raise InputError(f"{source.spec} has no labels; give a folder for each class, or a file with labels.")
    invalid = (source.labels < 0) | (source.labels >= len(source.class_names))
    if invalid.any():
        index = invalid.argmax()
        if source.labels[index] == -1:
            raise InputError(
                f"{source.name(index)} has no class (label -1); give it one, or move it to the pool. "
                "If -1 is a class, rename it."
            )
        raise InputError(
            f"{source.name(index)} has the label {source.labels[index]}, which is out of range; "
            f"labels must be 0 to {len(source.class_names) - 1}."
        )
    return source.labels.astype(np.int32, copy=False)


def check_classes(source: Source, *, one_will_do: bool) -> None:
    """What a training set's classes must satisfy. One will do if the question is "this, or not"."""
    names = source.class_names
    if len(np.unique(of(source))) < 2 and not one_will_do:
        raise InputError(f"{source.spec} has only one class, {names[of(source)[0]]}; give two or more, or a pool.")
    if {name.lower() for name in names} <= {"train", "val", "valid", "validation", "test"}:
        raise InputError(f"{source.spec} holds splits ({', '.join(names)}), not classes; give its train folder.")
    if NONE_OF_THE_ABOVE in names:
        raise InputError(f"{source.spec} has a class named {NONE_OF_THE_ABOVE}; give its images as data.universum.")
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"{source.spec} has two classes named {twice}; give each its own name.")


def _first_number(source: Source, count: int) -> int:
    if source.first_number is not None:
        return source.first_number
    numbers = set(map(int, source.class_names))
    if not numbers & {0, count}:
        raise InputError(
            f"The labels of {source.spec} are numbers that could count the classes from 0 or from 1; add ::first=0 or "
            "::first=1, or use the classes' names."
        )
    return 0 if 0 in numbers else 1


def matched(source: Source, class_names: Sequence[str]) -> Source:
    """`source` with labels that index `class_names`. Numbers stand for positions, unless both sides use them."""
    labels, index = of(source), {name: label for label, name in enumerate(class_names)}
    if all(map(str.isdecimal, source.class_names)) and not set(source.class_names) <= set(index):
        if all(map(str.isdecimal, class_names)):
            by_number = {int(name): label for label, name in enumerate(class_names)}
        else:
            by_number = dict(enumerate(range(len(class_names)), _first_number(source, len(class_names))))
        index = {name: by_number.get(int(name), -1) for name in source.class_names} | index
    table = np.array([index.get(name, -1) for name in source.class_names], np.int32)
    if np.any(table[labels] < 0):
        row = np.argmax(table[labels] < 0)
        known = ", ".join(class_names if len(class_names) <= 10 else [*class_names[:10], "..."])
        raise InputError(
            f"{source.name(row)} has the label {source.class_names[labels[row]]}, which is out of the range of the "
            f"training classes ({known}); use the same class names everywhere, and leave other classes out."
        )
    return dataclasses.replace(source, labels=table[labels], class_names=tuple(class_names))


def check_known(source: Source, class_names: Sequence[str]) -> None:
    """Refuses a source that has a class which is not among these. Images without a class pass."""
    if source.labels is not None and np.any(source.labels != -1):
        matched(source.select(np.flatnonzero(source.labels != -1)), class_names)
