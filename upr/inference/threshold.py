"""The score below which a model says "none of the above", and its guarantee."""

import dataclasses
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from upr import files, metrics
from upr.errors import InputError
from upr.forward import METHOD
from upr.runs.folder import OLD_THRESHOLD, THRESHOLD
from upr.scores import SHIPPED


@dataclasses.dataclass(frozen=True)
class Threshold:
    """Set on `images` held-out known images for a true-positive rate of `keep`, with the weights of `step`."""

    value: float
    keep: float
    images: int
    step: int
    score: str = METHOD  # The name of the score that it is on.

    def keeps(self, scores: Any) -> Any:
        return scores >= self.value

    def percent_kept(self, scores: np.ndarray) -> float:
        return 100 * float(self.keeps(scores).mean())

    @staticmethod
    def check(keep: float, images: int, origin: str) -> None:
        if not 0 < keep < 1:
            raise InputError(f"The share to keep is {keep}; give a value between 0 and 1, such as 0.95.")
        if images < (needed := metrics.images_needed(keep)):
            raise InputError(
                f"A threshold that keeps {100 * keep:g}% of known images needs {needed} held-out images, and {origin} "
                f"has {images}; give more, or keep a lower share."
            )

    @classmethod
    def fit(cls, scores: np.ndarray, keep: float, step: int, score: str = METHOD) -> Threshold:
        return cls(metrics.conformal_threshold(scores, keep), keep, len(scores), step, score)

    def write(self, folder: Path) -> None:
        """The one that it replaces is kept beside it."""
        if (folder / THRESHOLD).exists():
            shutil.copyfile(folder / THRESHOLD, folder / OLD_THRESHOLD)
        files.write_json(folder / THRESHOLD, dataclasses.asdict(self))

    @classmethod
    def read(cls, folder: Path, step: int) -> Threshold | None:
        """A threshold that was set with other weights guarantees nothing, and does not count."""
        path = folder / THRESHOLD
        with files.stored(path):
            threshold = cls(**files.read_json(path)) if path.exists() else None
            if threshold and threshold.score not in (METHOD, *SHIPPED):
                raise ValueError(f"there is no score {threshold.score}")
        return threshold if threshold and threshold.step == step else None
