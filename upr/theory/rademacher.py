"""Rademacher complexity, R(F) = E sup_f (1/n) Σ ε_i f(x_i): no absolute value and no factor 2."""

import dataclasses
import itertools
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from upr.errors import InputError
from upr.theory import checks

DRAWS = 10_000
_EXACT_POINTS, _EXACT_WORK, _CHUNK = 20, 2**30, 2**24

type Sampler = Callable[[np.random.Generator, int], ArrayLike]  # (generator, m) -> [functions, m] on a new sample.


@dataclasses.dataclass(frozen=True)
class Estimate:
    """An exact value, or a Monte Carlo mean of `draws` draws with its standard error."""

    value: float
    standard_error: float = 0.0
    draws: int = 0

    @property
    def exact(self) -> bool:
        return not self.draws

    def scaled(self, c: float) -> Estimate:
        """R(cF) = `|c|` R(F)."""
        return Estimate(abs(c) * self.value, abs(c) * self.standard_error, self.draws)

    def __float__(self) -> float:
        return self.value


def _mean(samples: np.ndarray) -> Estimate:
    return Estimate(float(samples.mean()), float(samples.std(ddof=1)) / math.sqrt(len(samples)), len(samples))


def over_signs(
    supremum: Callable[[np.ndarray], np.ndarray], n: int, width: int, draws: int | None, seed: int
) -> Estimate:
    """The mean of `supremum(signs [D, n]) / n`: over all sign vectors in float64, or over random ones in float32.

    `width` is how many numbers `supremum` makes of each vector. Without `draws`, small problems are enumerated.
    """
    chunk = max(1, _CHUNK // max(n, width))
    if draws is None and n <= _EXACT_POINTS and 2**n * width <= _EXACT_WORK:
        codes = (np.arange(start, min(start + chunk, 2**n)) for start in range(0, 2**n, chunk))
        return Estimate(math.fsum(supremum(2.0 * (c[:, None] >> np.arange(n) & 1) - 1).sum() for c in codes) / 2**n / n)
    draws, random, parts = checks.count("draws", DRAWS if draws is None else draws, 2), np.random.default_rng(seed), []
    for start in range(0, draws, chunk):
        packed = random.integers(0, 256, (min(chunk, draws - start), -(-n // 8)), np.uint8)
        parts.append(supremum((2 * np.unpackbits(packed, axis=1, count=n).view(np.int8) - 1).astype(np.float32)))
    return _mean(np.concatenate(parts, dtype=np.float64) / n)


def empirical_rademacher(values: ArrayLike, *, draws: int | None = None, seed: int = 0) -> Estimate:
    """Eq. (10) for a finite class, `values[f, i] = f(x_i)`. Exact up to 20 points, unless `draws` is given."""
    table = checks.array("values", values, "functions", "points")
    # A function that is added to all changes nothing but the noise. Unit scale keeps float32 in range.
    table = table - table.mean(axis=0)
    scale = float(np.abs(table).max()) or 1.0
    by_type = {np.dtype(kind): (table.T / scale).astype(kind) for kind in (np.float32, np.float64)}
    return over_signs(lambda s: (s @ by_type[s.dtype]).max(axis=1), table.shape[1], len(table), draws, seed).scaled(
        scale
    )


def sampled_rademacher(sampler: Sampler, m: int, *, draws: int = 2000, seed: int = 0) -> Estimate:
    """Eq. (11) by Monte Carlo: each draw takes a new sample and new signs."""
    m, random = checks.count("m", m), np.random.default_rng(seed)

    def draw() -> float:
        table = checks.array("The sampler's result", sampler(random, m), "functions", "m")
        if table.shape[1] != m:
            raise InputError(f"The sampler returned {table.shape[1]} points for m = {m}; return [functions, m].")
        return ((table - table.mean(axis=0)) @ random.choice([-1.0, 1.0], m)).max() / m

    return _mean(np.array([draw() for _ in range(checks.count("draws", draws, 2))]))


def mixture(labeled: Sampler, universum: Sampler, p: float) -> Sampler:
    """(1 - p) D + p U: an independent coin for each point."""
    checks.share(p)

    def sample(random: np.random.Generator, m: int) -> np.ndarray:
        drawn = int(random.binomial(m, p))
        return np.hstack([np.asarray(part(random, n)) for part, n in ((labeled, m - drawn), (universum, drawn)) if n])

    return sample


def expected_rademacher(values: ArrayLike, probabilities: ArrayLike, m: int, *, seed: int = 0) -> Estimate:
    """Eq. (11) on a finite domain, `values[f, point]`: exact where the signed samples are few, else Monte Carlo."""
    table, m = checks.array("values", values, "functions", "points"), checks.count("m", m)
    weights = checks.array("probabilities", probabilities, "points")
    if len(weights) != table.shape[1] or weights.min() < 0 or abs(weights.sum() - 1) > 1e-6:
        raise InputError("probabilities must have one entry for each point, none negative, that sum to 1.")
    table, weights = table[:, weights > 0], weights[weights > 0] / weights.sum()
    if math.comb(2 * len(weights) + m - 1, m) * m > 10**6:
        return sampled_rademacher(lambda random, m: table[:, random.choice(len(weights), m, p=weights)], m, seed=seed)
    signed, logs, total = np.hstack([table, -table]), np.log(np.tile(weights / 2, 2)), 0.0
    for sample in map(list, itertools.combinations_with_replacement(range(len(logs)), m)):
        orders = math.lgamma(m + 1) - sum(math.lgamma(len(list(run)) + 1) for _, run in itertools.groupby(sample))
        total += math.exp(orders + logs[sample].sum()) * signed[:, sample].sum(axis=1).max() / m
    return Estimate(float(total))


def hull_rademacher(values: ArrayLike, *, scale: float = 1.0, draws: int | None = None, seed: int = 0) -> Estimate:
    """Of `scale` times a finite class's convex hull. A linear function has its supremum at a vertex."""
    return empirical_rademacher(values, draws=draws, seed=seed).scaled(scale)


def contraction_bound(rademacher: float, lipschitz: float) -> float:
    """Ledoux and Talagrand: R(φ ∘ F) ≤ L · R(F) for an L-Lipschitz φ."""
    checks.non_negative(rademacher=float(rademacher), lipschitz=lipschitz)
    return lipschitz * float(rademacher)


def massart_bound(values: ArrayLike) -> float:
    """max ‖f‖ · sqrt(2 log `|F|`) / n, counting the functions that differ on the points."""
    table = np.unique(checks.array("values", values, "functions", "points"), axis=0)
    return float(np.linalg.norm(table, axis=1).max()) * math.sqrt(2 * math.log(len(table))) / table.shape[1]
