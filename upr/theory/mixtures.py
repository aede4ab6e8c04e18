"""Theorems 2 to 4, and a sharper factor: how the complexity under P = (1 - p) D + p U bounds that under D."""

import math
import os
from pathlib import Path

import numpy as np
from scipy import stats

from upr import plots
from upr.errors import InputError
from upr.theory import bounds, checks


def _labeled_share(p: float, m: int, delta: float) -> float:
    """Eq. (17): with probability 1 - δ, at least this share of m draws is labeled."""
    checks.share(p)
    if (share := 1 - p - bounds.deviation(m, delta)) <= 0:
        needed = math.floor(math.log(1 / delta) / (2 * (1 - p) ** 2)) + 1
        raise InputError(f"m is {m}, too small for eq. (17) at p = {p} and delta = {delta}; give {needed} or more.")
    return share


def labeled_at_least(p: float, m: int, delta: float) -> int:
    """With probability 1 - δ, m draws hold at least this many labeled samples."""
    return math.ceil(_labeled_share(p, m, delta) * m)


def theorem4_factor(p: float, m: int, delta: float) -> float:
    """Eq. (24): R_n(D) ≤ factor · R_m(D), with probability 1 - δ over the number n of labeled samples."""
    return 1 / _labeled_share(p, m, delta)


def theorem3_factor(p: float, *, tight: bool = False) -> float:
    """Eq. (23): R_m(D) ≤ factor · R_m(P). The paper's needs p ≤ 0.5; the tight one, 1 / (1 - p), does not."""
    checks.share(p)
    if not tight and p > 0.5:
        raise InputError(f"p is {p}, and the paper's factor holds only up to 0.5; pass tight=True.")
    return (1 if tight else 2 - p) / (1 - p)


def theorem2_factor(p: float, m: int, delta: float, *, tight: bool = False) -> float:
    """Eq. (16): R_n(D) ≤ factor · R_m(P) with probability 1 - δ. It is Theorem 3 after Theorem 4."""
    return theorem3_factor(p, tight=tight) * theorem4_factor(p, m, delta)


def asymptotic_factor(p: float, *, tight: bool = False) -> float:
    """Theorem 2's factor as m grows: the paper's Figure 1."""
    return theorem3_factor(p, tight=tight) / (1 - p)


def sharp_factor(p: float, m: int, n: int) -> float:
    """R_n(D) ≤ factor · R_m(P) for n ≤ m, with factor = m / E min(N, n) and N ~ Binomial(m, 1 - p). It is attained."""
    checks.share(p)
    m = checks.count("m", m, checks.count("n", n))
    # E[N; N ≤ n] = m q Pr[Binomial(m - 1, q) ≤ n - 1].
    return float(m / (m * (1 - p) * stats.binom.cdf(n - 1, m - 1, 1 - p) + n * stats.binom.sf(n, m, 1 - p)))


def draw_figure1(path: str | os.PathLike[str]) -> None:
    """The paper's asymptotic factor, and the limit of `sharp_factor` at n = `labeled_at_least`."""
    paper, every = np.linspace(0, 0.5, 51), np.linspace(0, 0.85, 86)
    with plots.drawing(Path(path), panel=(5.6, 3.6)) as ((axes,),):
        axes.plot(paper, [asymptotic_factor(p) for p in paper], label="the paper: (2 − p) / (1 − p)², for p ≤ 0.5")
        axes.plot(every, [theorem3_factor(p, tight=True) for p in every], label="sharp: 1 / (1 − p)")
        axes.set(xlabel="p", ylabel="factor for large m", ylim=(0, 8), xlim=(0, 0.85))
        axes.grid(alpha=0.3)
        axes.legend(loc="upper left")
