"""The one guard for files that a user names: an existing one is replaced only by its own kind, or on request."""

import mmap
import os
import re
from collections.abc import Iterable
from pathlib import Path

from upr.errors import InputError

EVALUATION_PLOT = "upr evaluation"  # Its title, among its metadata.
# What shows that a file is one of upr's, of each kind. Earlier releases' files match too.
_KINDS = {
    "list of predictions": rb'\A(path,label,best_class,confidence,error(,score)?\r\n|\{"path": .*, "best_class": )',
    "evaluation report": rb'\A\{\n  "step": \d+,\n  "source": ',
    "evaluation plot": EVALUATION_PLOT.encode(),
    "export": rb'\{"format": \d+, "labels": \[',
    "complexity report": rb'\A\[\n  \{\n    "run": [^}]*"over_margin": ',
    "audit report": rb'\A\{\n  "format": \d+,\n  "pool": ',
    "audit page": rb"\A<!doctype html>\n.*\n<title>Pool audit</title>",
    "gallery": rb"\A<!doctype html>\n.*\n<title>Predictions</title>",
    "contact sheet": rb"\A<!doctype html>\n.*\n<title>Contact sheet</title>",
    "list of questions": rb"\Apath,guess,reason\r\n",
    "sweep report": rb"\A# .*\n\n.*\n\nMeans over seeds\. ",
    "list of runs": rb"\Aformat,sweep,equal,row,column,",
}


def _is_kind(path: Path, kind: str) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return re.search(_KINDS[kind], content) is not None


def _holds_data(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def guard(path: Path, kind: str, *, overwrite: bool, companions: Iterable[Path] = ()) -> None:
    """Refuses to lose someone's file. `companions` are always written along with `path`, and are known by it."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; give the name of a file.")
    if overwrite or (_holds_data(path) and _is_kind(path, kind)):
        return
    for each in (path, *companions):
        if _holds_data(each):
            raise InputError(f"{each} exists and is not part of upr's {kind}; give another name, or add --overwrite.")


def is_among(path: Path, others: Iterable[str | Path]) -> bool:
    """Whether writing `path` would replace one of `others`, however either is spelled."""
    return path.exists() and any(os.path.exists(other) and path.samefile(other) for other in others)
