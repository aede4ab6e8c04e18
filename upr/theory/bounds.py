"""Risk bounds: the paper's Theorem 1, and those of Bartlett's lecture. Each holds with probability 1 - delta."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from upr.errors import InputError
from upr.theory import checks


@dataclasses.dataclass(frozen=True)
class Bound:
    """An upper bound, never clipped, and the `trivial` one that holds without any theorem."""

    value: float
    trivial: float = 1.0

    @property
    def vacuous(self) -> bool:
        return self.value >= self.trivial

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        return f"{self.value:.3g}" + " (vacuous)" * self.vacuous


def deviation(m: int, delta: float) -> float:
    """Hoeffding's and McDiarmid's sqrt(log(1/δ) / 2m)."""
    checks.confidence(delta)
    return math.sqrt(math.log(1 / delta) / (2 * checks.count("m", m)))


def risk_bound(
    empirical_risk: float,
    rademacher: float,
    m: int,
    delta: float,
    *,
    complexity: str,
    loss_bound: float = 1.0,
    one_sided: bool = False,
) -> Bound:
    """Theorem 1, eq. (14), for a loss in [0, loss_bound] and m independent samples.

    `complexity` says whether `rademacher` is the "expected" one or an "empirical" one, which triples the last term.
    `one_sided` spends all of δ on the one tail that the expected form needs, as the lecture does.
    """
    checks.positive(loss_bound=loss_bound)
    checks.non_negative(rademacher=float(rademacher))
    checks.confidence(delta)
    if not 0 <= empirical_risk <= loss_bound:
        raise InputError(f"empirical_risk is {empirical_risk}; the theorem needs a loss in [0, {loss_bound}].")
    if complexity not in ("expected", "empirical"):
        raise InputError(f"complexity is {complexity!r}; say whether it is 'expected' or 'empirical'.")
    tail = deviation(m, delta if one_sided and complexity == "expected" else delta / 2)
    return Bound(
        empirical_risk + 2 * float(rademacher) + loss_bound * tail * (3 if complexity == "empirical" else 1), loss_bound
    )


def excess_risk_bound(rademacher: float, n: int, delta: float) -> Bound:
    """The lecture's eq. (1), on how far the empirical minimiser is above the best, for a loss in [0, 1].

    Half of δ bounds the class's largest deviation, and half the best function's own. `rademacher` is the expected one.
    """
    return Bound(risk_bound(0.0, rademacher, n, delta, complexity="expected").value + deviation(n, delta / 2))


def truncated_hinge(margins: ArrayLike) -> np.ndarray:
    return np.clip(1 - np.asarray(margins), 0, 1)


def truncated_exponential(margins: ArrayLike) -> np.ndarray:
    return np.exp(-np.maximum(margins, 0))


def margin_bound(
    margins: ArrayLike,
    rademacher: float,
    delta: float,
    *,
    complexity: str,
    gamma: float = 1.0,
    loss: Callable[[ArrayLike], np.ndarray] = truncated_hinge,
) -> Bound:
    """The lecture's example 1, on the error rate, from the sample's margins y·f(x) and the complexity of F.

    `loss` is 1-Lipschitz into [0, 1], and is applied to `margins / gamma`; `gamma` is chosen before the sample.
    """
    checks.positive(gamma=gamma)
    losses = loss(checks.array("margins", margins, "points") / gamma)
    return risk_bound(
        float(losses.mean()), float(rademacher) / gamma, len(losses), delta, complexity=complexity, one_sided=True
    )


def vc_hull_bound(d: int, n: int, *, scale: float = 1.0) -> Bound:
    """The lecture's example 2, on the complexity of `scale` times the hull of sign functions with VC dimension d."""
    checks.positive(scale=scale)
    d = checks.count("d", d)
    return Bound(scale * math.sqrt(2 * d * math.log(math.e * checks.count("n", n, d) / d) / n), scale)
