"""Section 4.3's universum: a pool named by WordNet ids, less the task's classes and their relatives."""

import collections
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from upr import console, files
from upr.data.source import Source
from upr.errors import InputError

_ID = re.compile(r"n\d{8}")


def read_hierarchy(path: Path) -> list[tuple[str, str]]:
    """The (parent, child) pairs of `wordnet.is_a.txt`."""
    if not path.is_file():
        raise InputError(
            f"The pool's classes are WordNet ids, and filtering them needs the hierarchy, which is not at {path}; get "
            "ImageNet's image-net.org/archive/wordnet.is_a.txt and set --config.data.wordnet to it."
        )
    ids = files.read_text(path).split()
    if not ids or len(ids) % 2 or not all(map(_ID.fullmatch, ids)):
        raise InputError(
            f"{path} is not lines of a parent's and a child's WordNet id; give wordnet.is_a.txt, unpacked."
        )
    return list(zip(ids[::2], ids[1::2], strict=True))


def _reachable(start: Collection[str], edges: Iterable[tuple[str, str]]) -> set[str]:
    following = collections.defaultdict(list)
    for node, neighbour in edges:
        following[node].append(neighbour)
    found: set[str] = set()
    frontier = set(start)
    while frontier:
        frontier = {neighbour for node in frontier for neighbour in following[node]} - found
        found |= frontier
    return found


def reasons(classes: Collection[str], hierarchy: Sequence[tuple[str, str]], *, descendants: bool) -> Mapping[str, str]:
    """For every id that a universum must not hold, why."""
    why = dict.fromkeys(_reachable(classes, hierarchy) if descendants else (), "descendants")
    why |= dict.fromkeys(_reachable(classes, ((child, parent) for parent, child in hierarchy)), "ancestors")
    return why | dict.fromkeys(classes, "the task's own")


def filtered(pool: Source, classes: Sequence[str], path: Path, *, descendants: bool) -> Source:
    """The pool as it is, unless both it and the task name their classes by WordNet id."""
    if pool.labels is None or not (any(map(_ID.fullmatch, classes)) and any(map(_ID.fullmatch, pool.class_names))):
        return pool
    why = reasons(classes, read_hierarchy(path), descendants=descendants)
    dropped, counts = np.zeros(len(pool), bool), []
    for reason in ("the task's own", "ancestors", "descendants"):
        labels = [label for label, name in enumerate(pool.class_names) if why.get(name) == reason]
        rows = np.isin(pool.labels, labels)
        counts.append(f"{reason}: {len(labels):,} classes, {rows.sum():,} images")
        dropped |= rows
    if dropped.all():
        raise InputError(f"The WordNet filter leaves nothing of {pool.spec}; give a pool with unrelated classes.")
    console.say(f"The WordNet filter keeps {np.sum(~dropped):,} pool images. It drops {'; '.join(counts)}.")
    return pool.select(np.flatnonzero(~dropped))
