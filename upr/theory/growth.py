"""Growth functions of linear thresholds, sign(w·x - θ). Counts are Python integers, since they outgrow int64."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from upr.errors import InputError
from upr.theory import checks
from upr.theory.bounds import Bound

_MOST_LABELINGS = 2_000_000


def regions(n: int, d: int) -> int:
    """C(n, d): the cells that n generic hyperplanes through the origin cut R^d into."""
    n, d = checks.count("n", n), checks.count("d", d, 0)
    return 2 * sum(math.comb(n - 1, i) for i in range(min(d, n)))


def regions_by_recurrence(n: int, d: int) -> int:
    """C(n + 1, d) = C(n, d) + C(n, d - 1), from C(1, d) = 2 and C(n, 0) = 0."""
    row = [0] + [2] * checks.count("d", d, 0)
    for _ in range(checks.count("n", n) - 1):
        row = [0] + [row[i] + row[i - 1] for i in range(1, d + 1)]
    return row[d]


def growth_function(n: int, d: int) -> int:
    """The lecture's Theorem 2.1: the most labelings that thresholds with an offset give n points in R^d."""
    return regions(n, checks.count("d", d, 0) + 1)


def growth_bound(growth: int, n: int) -> Bound:
    """Massart's lemma for sign functions: the complexity is at most sqrt(2 log Π(n) / n)."""
    return Bound(math.sqrt(2 * math.log(checks.count("growth", growth)) / checks.count("n", n)))


def vc_dimension(growth: Callable[[int], int], *, limit: int = 1000) -> int:
    """The largest n with Π(n) = 2^n."""
    for n in range(1, limit + 2):
        if growth(n) < 2**n:
            return n - 1
    raise InputError(f"The class shatters more than {limit} points; its VC dimension is infinite, or raise limit.")


def _cells(normals: np.ndarray, tolerance: float) -> int:
    """The lecture's argument: each new hyperplane adds as many cells as the earlier ones cut it into."""
    cells = 1
    for index, normal in enumerate(normals):
        within = normals[:index] - np.outer(normals[:index] @ normal, normal)
        lengths = np.linalg.norm(within, axis=1, keepdims=True)
        if np.all(lengths > tolerance):  # Otherwise it is an earlier hyperplane again.
            cells += _cells(within / lengths, tolerance)
    return cells


def count_labelings(points: ArrayLike, *, tolerance: float = 1e-9) -> int:
    """How many labelings thresholds reach on these points [n, d]. Points within `tolerance` of a flat lie on it."""
    x = checks.array("points", points, "points", "dimensions")
    x = (x - x.mean(axis=0)) / np.where(np.ptp(x, axis=0) > 0, np.ptp(x, axis=0), np.inf)  # No labeling changes.
    if (most := growth_function(len(x), int(np.linalg.matrix_rank(x, tolerance)))) > _MOST_LABELINGS:
        raise InputError(
            f"These points may have {most:,} labelings, too many to count; give fewer, or use growth_function."
        )
    normals = np.column_stack([x, np.ones(len(x))])
    return _cells(normals / np.linalg.norm(normals, axis=1, keepdims=True), tolerance)
