"""Rejection measures and the conformal threshold. Scores are higher for known images; results are in percent."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np


def images_needed(keep: float, *, rank: int = 1) -> int:
    """The fewest held-out images whose `rank`-th lowest score guarantees to keep this share."""
    return math.ceil(rank / (1 - Fraction(str(keep)))) - 1


def conformal_threshold(scores: np.ndarray, keep: float) -> float:
    """A new known image that is exchangeable with these scores at least this, with probability `keep` or more."""
    rank = math.floor((1 - Fraction(str(keep))) * (len(scores) + 1))
    if rank < 1:
        raise ValueError(f"Keeping {keep} needs {images_needed(keep)} scores, and there are {len(scores)}.")
    return float(np.sort(scores)[rank - 1])


def calibration_error(confidence: np.ndarray, correct: np.ndarray, *, bins: int = 15) -> float:
    """Expected calibration error over bins of equal width."""
    which = np.clip(np.ceil(confidence * bins).astype(int) - 1, 0, bins - 1)
    return 100 * float(np.abs(np.bincount(which, confidence - correct)).sum()) / len(correct)


def rejection(known: np.ndarray, correct: np.ndarray, unknown: np.ndarray) -> dict[str, float]:
    """How well a score tells known images from unknown ones. `correct` marks the known that were classified rightly."""
    from sklearn import metrics

    scores = np.concatenate([known, unknown]).astype(np.float64)
    is_known = np.arange(len(scores)) < len(known)

    def false_positives_at_95(positive: np.ndarray, scores: np.ndarray) -> float:
        false, true, _ = metrics.roc_curve(positive, scores, drop_intermediate=False)
        return false[np.argmax(true >= 0.95)]

    def area_under(positive: np.ndarray, scores: np.ndarray) -> float:
        precision, recall, _ = metrics.precision_recall_curve(positive, scores)
        return metrics.auc(recall, precision)

    # The area under correct classifications against false positives (Dhamija et al., 2018) is a scaled AUROC.
    right = np.concatenate([correct, np.ones(len(unknown), bool)])
    measures = {
        "auroc": metrics.roc_auc_score(is_known, scores),
        "aupr_known": area_under(is_known, scores),
        "aupr_unknown": area_under(~is_known, -scores),
        "unknown_accepted_at_95_known_kept": false_positives_at_95(is_known, scores),
        "known_rejected_at_95_unknown_caught": false_positives_at_95(~is_known, -scores),
        "oscr": correct.mean() * metrics.roc_auc_score(is_known[right], scores[right]) if correct.any() else 0.0,
    }
    return {name: 100 * float(value) for name, value in measures.items()}


def wilson_interval(count: int, total: int) -> list[float]:
    """The 95% interval of a proportion (Wilson, 1927), in percent."""
    z = 1.96
    centre = (count + z**2 / 2) / (total + z**2)
    margin = z * math.sqrt(count * (total - count) / total + z**2 / 4) / (total + z**2)
    return [100 * max(0.0, centre - margin), 100 * min(1.0, centre + margin)]


def errors(labels: np.ndarray, best: np.ndarray, kept: np.ndarray | None, class_names: Sequence[str]) -> dict[str, Any]:
    """Counts and intervals, for all images and for each class among them. The balanced error weighs classes evenly."""
    wrong, by_class = best != labels, []
    for label in np.unique(labels):
        own = labels == label
        count, total = int(wrong[own].sum()), int(own.sum())
        row = {"class": class_names[label], "images": total, "errors": count, "error": 100 * count / total}
        row |= {"interval": wilson_interval(count, total), "kept": None if kept is None else int(kept[own].sum())}
        by_class.append(row)
    return {
        "test_errors": int(wrong.sum()),
        "test_error_interval": wilson_interval(int(wrong.sum()), len(labels)),
        "balanced_error": float(np.mean([row["error"] for row in by_class])),  # type: ignore[arg-type]
        "by_class": by_class,
    }


def unit(features: np.ndarray) -> np.ndarray:
    """Rows of length 1 in float32, so that their products are cosines."""
    return (features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-12)).astype(np.float32)
