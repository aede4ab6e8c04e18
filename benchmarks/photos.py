"""Class folders of JPEGs of ImageNet's usual size, cut from scikit-learn's two sample photographs."""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images


def make(folder: Path, count: int) -> Path:
    originals, random = [Image.fromarray(image) for image in load_sample_images().images], np.random.default_rng(0)
    for index in range(count):
        x, y = random.integers((140, 52)).tolist()
        photo = originals[index % 2].crop((x, y, x + 500, y + 375))
        path = folder / f"class{index % 2}" / f"{index:06}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        (photo if index % 4 else photo.transpose(Image.Transpose.ROTATE_90)).save(path, quality=92)
    return folder
