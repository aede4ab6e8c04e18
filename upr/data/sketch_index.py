"""Searching many sketches without comparing each pair: an inverted file, whose centres are sampled sketches."""

import math

import numpy as np

from upr.data import sketches
from upr.data.source import spans

_PROBES = 64  # How many of its nearest cells a query looks in.
_CELLS_PER_ROOT = 4
_FEW = 20_000  # Up to this many references, comparing with all of them is as quick.
_ROWS = 256


class Index:
    """`sketches.match`, for the queries that have a look-alike in a cell near them. Time grows as √(references)."""

    def __init__(self, references: np.ndarray) -> None:
        self.references, self.cells = references, []
        if len(references) <= _FEW:
            return
        count = _CELLS_PER_ROOT * math.isqrt(len(references))
        self.centres = references[np.random.RandomState(0).choice(len(references), count, replace=False)]
        self.cells = [references[rows] for rows in self._by_cell(references, 1)]

    def _by_cell(self, queries: np.ndarray, probes: int) -> list[np.ndarray]:
        """For each cell, the rows of the queries that have it among their `probes` nearest."""
        parts = (sketches.similarities(queries[rows], self.centres) for rows in spans(len(queries), _ROWS))
        nearest = np.concatenate([np.argpartition(part, -probes)[:, -probes:].ravel() for part in parts])
        ends = np.cumsum(np.bincount(nearest, minlength=len(self.centres)))
        return np.split(np.argsort(nearest) // probes, ends[:-1])

    def _suspects(self, queries: np.ndarray) -> np.ndarray:
        if not self.cells:
            return np.arange(len(queries))
        suspect = np.zeros(len(queries), bool)
        for cell, rows in zip(self.cells, self._by_cell(queries, _PROBES), strict=True):
            nearest = sketches.similarities(cell, queries[rows]).max(axis=0, initial=0)
            suspect[rows] |= nearest >= sketches.LEAST_SIMILARITY
        return np.flatnonzero(suspect)

    def originals(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each query the row of the reference that it copies, or -1; and their similarity."""
        original, similarity = np.full(len(queries), -1), np.zeros(len(queries), np.float32)
        suspects = self._suspects(queries)
        for rows in (suspects[part] for part in spans(len(suspects), _ROWS)):
            best, similarity[rows], is_copy = sketches.match(queries[rows], self.references)
            original[rows] = np.where(is_copy, best, -1)
        return original, similarity
