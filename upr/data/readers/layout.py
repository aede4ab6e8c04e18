"""What the folders of a data set mean, on a disk or in an archive: which files are pictures, splits and classes."""

import collections
import dataclasses
import itertools
import os
import re
import unicodedata
from collections.abc import Collection, Sequence

import numpy as np

from upr.data.source import Source, numbered
from upr.data.specs import Options
from upr.errors import InputError

ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar")
# Extensions are often wrong, so every file counts as a picture unless it is of a kind that lies beside pictures.
_COMPANIONS = (
    ".txt", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".md", ".html", ".pdf", ".py", ".ipynb",
    ".db", ".ini", ".xmp", ".aae", ".mov", ".mp4", ".xlsx", ".docx", ".jax", ".onnx", ".parquet", "/", *ARCHIVES,
)  # fmt: skip
METADATA = ("metadata.csv", "metadata.jsonl", "_classes.csv", "val_annotations.txt")  # Lists of their folder.
_ROLES = {"train": "train(ing)?", "validation": "val(id|idation)?|dev", "test": "test(ing)?|eval"}


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "__pycache__")


def is_picture(name: str) -> bool:
    return not name.lower().endswith(_COMPANIONS)


def class_name(text: str) -> str:
    """macOS writes an accent as a separate character, and other systems do not. Bytes that are no text are escaped."""
    return unicodedata.normalize("NFC", text.encode(errors="surrogateescape").decode(errors="backslashreplace"))


def role(split: str) -> str | None:
    """Which of train, validation and test a name such as `training_set` stands for."""
    pattern = r"([a-z]+[_ -])?({})([_ -]?(set|data|images|imgs|\d+))?"
    return next((name for name, words in _ROLES.items() if re.fullmatch(pattern.format(words), split.lower())), None)


def are_splits(names: Collection[str]) -> bool:
    return len({role(name) for name in names} - {None}) > 1


def with_classes(source: Source, classes: Sequence[str | None]) -> Source:
    labels, names = numbered([name and class_name(name) for name in classes])
    return dataclasses.replace(source, labels=labels if names else None, class_names=names)


def in_split(source: Source, splits: Sequence[str], options: Options) -> Source:
    """The rows of the split that `options` names, given each row's split; or else all, with the splits' names."""
    names = tuple(dict.fromkeys(splits))
    if options.split is None:
        return dataclasses.replace(source, splits=names)
    if options.split not in names:
        raise InputError(f"{source.spec} has no split {options.split}; choose one of {', '.join(names)}.")
    return source.select(np.flatnonzero(np.array(splits) == options.split))


def _doubt(spec: str, parents: Sequence[list[str]], others: Sequence[str]) -> str:
    """Why the first level of folders may not be the classes that were meant."""
    below = collections.defaultdict(set)
    for parent in filter(None, parents):
        below[parent[0]].add("".join(parent[1:2]))
    for name in others:
        if name.endswith("/") and name.count("/") == 1:
            return f"the class folder {name} is empty; fill it or delete it"
        if name.lower().endswith(ARCHIVES) and "/" not in name and name.partition(".")[0] not in below:
            return f"{name} may be a class that is still packed; unpack it, or move it away"
    if not below or any("" in inner or len(inner) < 2 for inner in below.values()):
        return ""
    first, inner = min(below.items())
    if len(below) == 1:
        return (
            f"its one folder holds others; give {os.path.join(spec, first)} if those are the classes, or add ::level=1"
        )
    return (
        f"every class folder holds only folders, such as {first}/{min(inner)}; add ::level=1 if the outer ones are the "
        f"classes, ::level=2 if the inner ones are, or ::images={min(inner)} to read only those of that name"
    )


def by_folders(everything: Source, names: Sequence[str], options: Options) -> Source:
    """The pictures among some files, with the classes that their `names`, such as `cat/1.jpg`, give them."""
    tops = [name.partition("/")[0] if "/" in name else "" for name in names]
    if options.split is not None:
        everything = in_split(everything, tops, options)
        names = [name.partition("/")[2] for name, top in zip(names, tops, strict=True) if top == options.split]
    elif are_splits(set(tops)):
        everything = dataclasses.replace(everything, splits=tuple(filter(None, dict.fromkeys(tops))))
    wanted = np.array([is_picture(name) and options.images in (None, *name.split("/")[:-1]) for name in names], bool)
    parents = [name.split("/")[:-1] for name, kept in zip(names, wanted, strict=True) if kept]
    others = [name for name, kept in zip(names, wanted, strict=True) if not kept]
    level = options.level or 1
    source = everything.select(np.flatnonzero(wanted))
    source = with_classes(source, [parent[level - 1] if len(parent) >= level else None for parent in parents])
    skipped = [name for name in others if not name.endswith("/")]
    notes = (f"Skipped {len(skipped):,} other files, such as {', '.join(skipped[:3])}.",) if skipped else ()
    return dataclasses.replace(source, notes=notes, doubt="" if options.level else _doubt(source.spec, parents, others))


def shared_start(paths: Sequence[Sequence[str]]) -> list[str]:
    return [parts[0] for parts in itertools.takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))]


def without_wrapper(names: Sequence[str]) -> list[str]:
    """An archive is often made of one folder, which is no class."""
    parents = [name.split("/")[:-1] for name in names if is_picture(name)]
    shared = shared_start(parents)
    shared = shared[:-1] if all(len(parent) == len(shared) for parent in parents) else shared
    return [name.removeprefix("".join(f"{part}/" for part in shared)) for name in names]
