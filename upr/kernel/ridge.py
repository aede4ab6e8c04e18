"""Weighted kernel ridge regression on unit vectors, in Nyström's low-rank form, which is exact for a few thousand."""

from collections.abc import Iterator

import numpy as np
import scipy.linalg

from upr.models.kernel_head import kernel

_ROWS = 4096  # Of the kernel matrix, held at once.
_JITTER = 1e-5


class Ridge:
    """Minimises Σ wᵢ ‖f(xᵢ) − tᵢ‖² + ‖f‖², over sums of the kernel about `landmarks`. Far from those, f is zero."""

    def __init__(self, landmarks: np.ndarray, sharpness: float) -> None:
        self.landmarks, self._sharpness = landmarks, sharpness
        self.penalty = self.kernel(landmarks) + _JITTER * np.eye(len(landmarks))

    def kernel(self, x: np.ndarray) -> np.ndarray:
        """In float64 throughout: float32's rounding of the cosines is larger than the jitter."""
        return kernel(x.astype(np.float64) @ self.landmarks.T, self._sharpness, np.exp)

    def _blocks(self, x: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        for start in range(0, len(x), _ROWS):
            yield slice(start, start + _ROWS), self.kernel(x[start : start + _ROWS])

    def gram(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """These points' part of the normal equations' matrix. Parts add up, and so a fold's can be taken away."""
        total = np.zeros_like(self.penalty)
        for rows, block in self._blocks(x):
            block *= np.sqrt(weights[rows, None])
            total += block.T @ block
        return total

    def solve(self, gram: np.ndarray, x: np.ndarray, weighted_targets: np.ndarray) -> np.ndarray:
        """The coefficients [landmarks, outputs]."""
        right = sum(block.T @ weighted_targets[rows] for rows, block in self._blocks(x))
        factor = scipy.linalg.cho_factor(gram + self.penalty, lower=True, overwrite_a=True, check_finite=False)
        return scipy.linalg.cho_solve(factor, right, check_finite=False)

    def predict(self, coefficients: np.ndarray, x: np.ndarray) -> np.ndarray:
        parts = [block @ coefficients for _, block in self._blocks(x)]
        return np.concatenate([coefficients[:0], *parts])
