"""`data.answers`: a person's labels for single pictures, in a plain `path,label` file. They outrank all else."""

import csv
import dataclasses
import io
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from upr import files
from upr.data import joined
from upr.data.labels import NONE_OF_THE_ABOVE
from upr.data.readers import folders, layout, tables
from upr.data.source import Source
from upr.errors import InputError

HEADERS = ("path", "label")


def canonical(name: str, folder: Path = Path()) -> str:
    """One spelling of a picture's name. A link to a file stays a picture of its own."""
    if name.startswith(("tfds:", "digits:", "noise:")):
        return name
    parent, last = os.path.split(os.path.join(folder, name))
    return os.path.join(os.path.realpath(parent), last)


def read(path: Path, class_names: tuple[str, ...]) -> dict[str, int]:
    """Labels in 0..k by canonical name. A later line outranks an earlier one, and an empty label takes it back."""
    if not path.is_file():
        raise InputError(f"data.answers: There is no file {path}; check the path, or make an empty one.")
    index, found = {name: label for label, name in enumerate((*class_names, NONE_OF_THE_ABOVE))}, {}
    table = tables.read(path)
    if not table.rows:
        return {}
    path_column, label_column = HEADERS if table.has_header else ("1", "2")
    table = table._replace(header=[name.lower() for name in table.header])
    if not {path_column, label_column} <= set(table.header):
        raise InputError(f"{path} has the columns {', '.join(table.header)}; give path and label.")
    for line, name, label in zip(table.lines, table.column(path_column), table.column(label_column), strict=True):
        name, label = canonical(name, path.parent), layout.class_name(files.from_text(label))
        if label and label not in index:
            raise InputError(f"Line {line} of {path} has the label {label}; give a class, or {NONE_OF_THE_ABOVE}.")
        found[name] = index.get(label, -1)
    return {name: label for name, label in found.items() if label >= 0}


def append(path: Path, name: str, label: str) -> None:
    """Adds a line, which is on the disk when this returns. Nothing in the file is ever rewritten."""
    before = path.read_bytes() if path.exists() else b""
    text = io.StringIO()
    if before and not before.endswith(b"\n"):
        text.write("\r\n")
    rows = [] if before.strip() else [HEADERS]
    csv.writer(text).writerows([*rows, (name, files.as_text(label))])
    with path.open("ab") as file:
        file.write(text.getvalue().encode(errors="surrogateescape"))
        os.fsync(file.fileno())


def check_appendable(path: Path) -> None:
    """Lines in upr's own form would garble a file that a spreadsheet has saved in another."""
    before = path.read_bytes().removeprefix(b"\xef\xbb\xbf") if path.exists() else b""
    is_plain = before.splitlines()[:1] == [b"path,label"] and before.decode(errors="ignore").encode() == before
    if before.strip() and not is_plain:
        raise InputError(f"upr cannot add to {path}; save it as UTF-8 with commas, and path,label as its first line.")


def _rows_of(source: Source, answers: Mapping[str, int]) -> dict[str, int]:
    last_parts = {os.path.basename(name) for name in answers}
    names = ((source.name(row), row) for row in range(len(source)))
    likely = ((canonical(name), row) for name, row in names if os.path.basename(name) in last_parts)
    return {name: row for name, row in likely if name in answers}


def apply(answers: Mapping[str, int], train: Source, pool: Source | None) -> tuple[Source, Source | None]:
    """`train` with its labels put right, and the other answered pictures, with labels in 0..k."""
    k, names = len(train.class_names), (*train.class_names, NONE_OF_THE_ABOVE)
    in_train, in_pool = _rows_of(train, answers), _rows_of(pool, answers) if pool else {}
    labels = np.array(train.labels)
    labels[list(in_train.values())] = [answers[name] for name in in_train]
    in_pool = {name: row for name, row in in_pool.items() if name not in in_train}
    elsewhere = sorted(answers.keys() - in_train.keys() - in_pool.keys())

    def labeled(source: Source, given: list[str]) -> Source:
        return dataclasses.replace(
            source, labels=np.array([answers[name] for name in given], np.int32), class_names=names
        )

    parts = [dataclasses.replace(train, labels=labels, class_names=names).select(np.flatnonzero(labels == k))]
    if pool:
        parts.append(labeled(pool.select(np.array(list(in_pool.values()), int)), list(in_pool)))
    parts.append(labeled(folders.from_files("answers", elsewhere), elsewhere))
    others = [part for part in parts if len(part)]
    corrected = dataclasses.replace(train, labels=labels).select(np.flatnonzero(labels < k))
    return corrected, dataclasses.replace(joined.join(*others), spec="answers") if others else None
