"""Whether something other than content tells the pool from the labeled set. A network would learn that instead."""

import io

import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

from upr.data.images import Frame, Picture
from upr.data.source import Source, prefetched

TELLING = 90.0  # An AUROC, in percent.
_SAMPLE = 1000


def _stored(picture: Picture) -> tuple[int, float]:
    """The short side, and how coarsely JPEG quantised it (0 if it is not a JPEG)."""
    if isinstance(picture, np.ndarray):
        return min(picture.shape[:2]), 0.0
    with Image.open(io.BytesIO(picture) if isinstance(picture, bytes) else picture) as image:
        return min(image.size), float(np.mean(getattr(image, "quantization", {}).get(0, 0)))


def _cues(source: Source, frame: Frame) -> dict[str, list[np.ndarray]]:
    """For each cue, some measures of each image."""
    source = source.sample(_SAMPLE)
    images = source.pixels(frame).canvas[:, :, : frame.side]
    grey = images.mean(axis=-1, dtype=np.float32)
    colours = images.mean(axis=(1, 2), dtype=np.float32)

    def roughness(order: int) -> np.ndarray:
        return np.sum([np.square(np.diff(grey, order, axis)).mean(axis=(1, 2)) for axis in (1, 2)], axis=0) + 1e-3

    steps = np.abs(np.diff(grey, axis=1)).mean(axis=2) + np.abs(np.diff(grey, axis=2)).mean(axis=1) + 0.1
    rows = source.reader_rows(np.arange(len(source)))
    stored = prefetched(lambda row: _stored(source.reader.fetch(row)[0]), list(rows[:, None]))
    size, quantisation = np.transpose(list(stored))
    return {
        "size": [size],
        "brightness": [grey.mean(axis=(1, 2)), images.max(axis=(1, 2, 3)), images.min(axis=(1, 2, 3))],
        "contrast": [grey.std(axis=(1, 2))],
        "colour": [*(colours - colours.mean(axis=1, keepdims=True)).T, np.ptp(images, axis=-1).mean(axis=(1, 2))],
        "sharpness": [roughness(2) / roughness(1)],
        "compression": [quantisation, steps[:, 7::8].sum(axis=1) / steps.sum(axis=1)],  # At the edges of JPEG's blocks.
    }


def measure(labeled: Source, pool: Source, frame: Frame) -> dict[str, float]:
    """For each cue, how well it alone separates the two: an AUROC from 50 (not at all) to 100."""

    def auroc(ours: np.ndarray, theirs: np.ndarray) -> float:
        is_pool = np.repeat([False, True], [len(ours), len(theirs)])
        return 50 + 100 * abs(float(roc_auc_score(is_pool, np.append(ours, theirs))) - 0.5)

    ours, theirs = _cues(labeled, frame), _cues(pool, frame)
    return {cue: max(map(auroc, ours[cue], theirs[cue], strict=True)) for cue in ours}
