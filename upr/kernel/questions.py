"""Which pictures to ask a person about: labels that look wrong, and the pool images that would teach the most."""

import numpy as np
import scipy.linalg
import scipy.special

from upr import metrics
from upr.kernel.fit import FOREIGN_RANK, UNLABELED, Fit, Images
from upr.models.kernel_head import SHARPNESS, kernel

_MOST_CANDIDATES, _MOST_GIVEN = 2000, 1500
_NOISE = 0.1
# Chosen on other draws than those of the benchmark.
_DOUBT_OF_KIND, _TEMPERATURE = 0.2, 2.0


def suspects(images: Images, fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """Labeled rows, by how unlikely a model that did not see them finds their labels; and those probabilities."""
    rows = np.flatnonzero(images.sampled & fit.held_out[fit.original])
    own = scipy.special.softmax(fit.logits[rows], axis=1)[np.arange(len(rows)), images.labels[rows]]
    order = np.argsort(own, kind="stable")
    return rows[order], own[order]


def _doubt(fit: Fit, rows: np.ndarray) -> np.ndarray:
    """Of which class a pool image is, if it is of one; and of whether it is."""
    probabilities = scipy.special.softmax(fit.logits[rows] / _TEMPERATURE, axis=1)
    in_class = scipy.special.expit((fit.score[rows] - fit.threshold) / (0.25 * fit.score[fit.held_out].std() + 1e-6))
    in_class = (in_class + np.minimum(fit.rank[rows] / FOREIGN_RANK, 1)) / 2
    return in_class * (1 - probabilities.max(axis=1)) + _DOUBT_OF_KIND * in_class * (1 - in_class)


def most_informative(images: Images, fit: Fit, count: int, *, skipped: np.ndarray) -> np.ndarray:
    """Pool rows, chosen one by one to lower a Gaussian process's variance at doubtful images the most.

    So a picture is asked about if it stands for many doubtful ones, and no two questions are alike.
    """
    distinct = fit.original == np.arange(len(fit.original))
    rows = np.flatnonzero((images.labels == UNLABELED) & distinct & ~skipped)
    doubt = _doubt(fit, rows)
    most = np.argsort(-doubt, kind="stable")[: max(_MOST_CANDIDATES, count)]
    rows, doubt = rows[most], doubt[most].astype(np.float32)
    given = np.flatnonzero((images.labels != UNLABELED) & distinct)
    given = given[np.argsort(images.sampled[given], kind="stable")]  # Answers first.
    x, labeled = metrics.unit(images.features[rows]), metrics.unit(images.features[given[:_MOST_GIVEN]])

    def similarities(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return kernel(a @ b.T, SHARPNESS, np.exp).astype(np.float32)

    factor = np.linalg.cholesky(similarities(labeled, labeled) + _NOISE * np.eye(len(labeled), dtype=np.float32))
    explained = scipy.linalg.solve_triangular(factor, similarities(labeled, x), lower=True)
    covariance, chosen = similarities(x, x) - explained.T @ explained, list[int]()
    for _ in range(min(count, len(rows))):
        gain = (np.square(covariance) @ doubt) / (covariance.diagonal() + _NOISE)
        gain[chosen] = -np.inf
        chosen.append(int(gain.argmax()))
        column = covariance[chosen[-1]] / np.sqrt(covariance[chosen[-1], chosen[-1]] + _NOISE)
        covariance -= np.outer(column, column)
    return rows[chosen]
