"""Balls of a reproducing-kernel Hilbert space, whose complexity is exactly (B/n) E sqrt(εᵀKε)."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, spatial

from upr.errors import InputError
from upr.theory import bounds, checks
from upr.theory.rademacher import Estimate, over_signs

_TOLERANCE = 1e-6  # Of the matrix's norm. A Gram matrix that was computed in float32 is off by less.


def linear_kernel(points: ArrayLike) -> np.ndarray:
    x = checks.array("points", points, "points", "dimensions")
    return x @ x.T


def polynomial_kernel(points: ArrayLike, *, degree: int, offset: float = 1.0) -> np.ndarray:
    """(x·y + offset)^degree."""
    checks.non_negative(offset=offset)
    return (linear_kernel(points) + offset) ** checks.count("degree", degree)


def gaussian_kernel(points: ArrayLike, *, bandwidth: float) -> np.ndarray:
    """exp(-‖x - y‖² / (2 bandwidth²))."""
    checks.positive(bandwidth=bandwidth)
    x = checks.array("points", points, "points", "dimensions")
    return np.exp(spatial.distance.cdist(x, x, "sqeuclidean") / (-2 * bandwidth**2))


def _factored(gram: ArrayLike) -> tuple[np.ndarray, float, np.ndarray]:
    """K, its norm, and the upper Cholesky factor of K / norm + tolerance · I, whose existence is the check on K."""
    matrix = checks.array("gram", gram, "points", "points")
    norm = float(np.linalg.norm(matrix)) or 1.0
    if matrix.shape[0] != matrix.shape[1] or not (
        linalg.issymmetric(matrix) or linalg.issymmetric(matrix, atol=_TOLERANCE * norm)
    ):
        raise InputError("gram is not square and symmetric; give K[i, j] = k(x_i, x_j).")
    shifted = matrix / norm
    shifted[np.diag_indices(len(matrix))] += _TOLERANCE
    try:
        return matrix, norm, linalg.cholesky(shifted.T, overwrite_a=True, check_finite=False)
    except linalg.LinAlgError:
        raise InputError("gram is not positive semi-definite, so no kernel gives it; check the kernel.") from None


def kernel_rademacher(gram: ArrayLike, *, radius: float = 1.0, draws: int | None = None, seed: int = 0) -> Estimate:
    """The empirical complexity of {f: ‖f‖ ≤ radius}. Exact up to 20 points, unless `draws` is given."""
    checks.non_negative(radius=radius)
    matrix, norm, upper = _factored(gram)
    n, upper = len(matrix), upper.astype(np.float32)

    def supremum(signs: np.ndarray) -> np.ndarray:
        if signs.dtype == np.float64:
            squares = np.sum(signs @ matrix * signs, axis=1) / norm
        else:  # A triangular product is half the work.
            images = linalg.blas.strmm(1.0, upper, signs.T, overwrite_b=True)
            squares = np.einsum("nd,nd->d", images, images) - _TOLERANCE * n
        return np.sqrt(np.maximum(squares, 0))

    return over_signs(supremum, n, n, draws, seed).scaled(radius * math.sqrt(norm))


def linear_rademacher(points: ArrayLike, *, radius: float = 1.0, draws: int | None = None, seed: int = 0) -> Estimate:
    """`kernel_rademacher` of the linear kernel, as (B/n) E ‖Σ ε_i x_i‖: the Gram matrix is never formed."""
    checks.non_negative(radius=radius)
    x = checks.array("points", points, "points", "dimensions")
    scale = float(np.abs(x).max()) or 1.0
    by_type = {np.dtype(kind): (x / scale).astype(kind, copy=False) for kind in (np.float32, np.float64)}
    estimate = over_signs(lambda s: np.linalg.norm(s @ by_type[s.dtype], axis=1), len(x), x.shape[1], draws, seed)
    return estimate.scaled(radius * scale)


def trace_bound(gram: ArrayLike, *, radius: float = 1.0) -> float:
    """The lecture's Theorem 1.1: the empirical complexity is at most (B/n) sqrt(tr K)."""
    checks.non_negative(radius=radius)
    matrix, _, _ = _factored(gram)
    return radius * math.sqrt(np.trace(matrix)) / len(matrix)


def trace_lower_bound(gram: ArrayLike, *, radius: float = 1.0) -> float:
    """By Khintchine and Kahane, it is at least (B/n) sqrt(tr K / 2)."""
    return trace_bound(gram, radius=radius) / math.sqrt(2)


def sample_eigenvalues(gram: ArrayLike) -> np.ndarray:
    """Those of K/n, largest first, which estimate those of the kernel's integral operator."""
    matrix, _, _ = _factored(gram)
    return np.maximum(linalg.eigvalsh(matrix)[::-1], 0) / len(matrix)


def eigenvalue_bound(eigenvalues: ArrayLike, n: int, *, radius: float = 1.0) -> float:
    """The expected complexity is at most B sqrt(Σλ / n), for the operator's eigenvalues λ."""
    values = checks.array("eigenvalues", eigenvalues, "eigenvalues")
    checks.non_negative(radius=radius, **{"The least eigenvalue": values.min()})
    return radius * math.sqrt(values.sum() / checks.count("n", n))


def kernel_risk_bound(
    empirical_risk: float, eigenvalues: ArrayLike, n: int, delta: float, *, radius: float = 1.0, lipschitz: float = 1.0
) -> bounds.Bound:
    """On the risk of a Lipschitz margin loss in [0, 1], over the ball."""
    checks.non_negative(lipschitz=lipschitz)
    complexity = lipschitz * eigenvalue_bound(eigenvalues, n, radius=radius)
    return bounds.risk_bound(empirical_risk, complexity, n, delta, complexity="expected", one_sided=True)
