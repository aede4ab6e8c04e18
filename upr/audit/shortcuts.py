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


def _cues(source: Source, frame: Frame) -> dict[str, np.ndarray]:
    source = source.sample(_SAMPLE)
    grey = source.pixels(frame).canvas[:, :, : frame.side].mean(axis=-1, dtype=np.float32)

    def energy(order: int) -> np.ndarray:
        return np.sum([np.square(np.diff(grey, order, axis)).mean(axis=(1, 2)) for axis in (1, 2)], axis=0) + 1e-3

    rows = source.reader_rows(np.arange(len(source)))
    size, compression = np.transpose(
        list(prefetched(lambda row: _stored(source.reader.fetch(row)[0]), list(rows[:, None])))
    )
    return {"size": size, "sharpness": energy(2) / energy(1), "compression": compression}


def measure(labeled: Source, pool: Source, frame: Frame) -> dict[str, float]:
    """For each cue, how well it alone separates the two: an AUROC from 50 (not at all) to 100."""
    ours, theirs = _cues(labeled, frame), _cues(pool, frame)
    is_pool = np.repeat([False, True], [len(ours["size"]), len(theirs["size"])])
    return {cue: 50 + 100 * abs(float(roc_auc_score(is_pool, np.append(ours[cue], theirs[cue]))) - 0.5) for cue in ours}
