"""A half in-class CIFAR pool, as other cameras would have taken it: what the audit reads, and what training does."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

import upr
from benchmarks import harness
from upr.data import opening, specs
from upr.data.images import Frame

HALF = 10_000


def _jpeg(image: Image.Image) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=40)
    return Image.open(file)


def _warm_and_flat(image: Image.Image) -> Image.Image:
    return ImageEnhance.Contrast(image.convert("RGB", (1.1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0.8, 0))).enhance(0.7)


CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "None": lambda image: image,
    "Brightness × 0.7": lambda image: ImageEnhance.Brightness(image).enhance(0.7),
    "Warmer colour, contrast × 0.7": _warm_and_flat,
    "Gaussian blur of 0.8 pixels": lambda image: image.filter(ImageFilter.GaussianBlur(0.8)),
    "JPEG at quality 40": _jpeg,
}


def run(flags: Any) -> None:
    spec = f"{specs.unsliced(flags.train)}[-{HALF}:] + {flags.universum}[-{HALF}:]"
    images, rows = opening.open_source(spec).pixels(Frame(32)).canvas, []
    with harness.scratch() as folder:
        settings = harness.sources(flags) | {
            "data.universum": folder / "pool.npy",
            "train.evaluate_every": 0,
            "seed": 107,
        }
        plain = upr.train(upr.load_config("cifar10_small", settings | {"prescription.method": "none"}), folder / "none")
        for index, (name, change) in enumerate(CHANGES.items()):
            np.save(folder / "pool.npy", [np.asarray(change(Image.fromarray(image))) for image in images])
            config = upr.load_config("cifar10_small", settings)
            report, results = upr.audit_pool(config, folder / str(index)), upr.train(config, folder / str(index))
            share = "cannot tell" if report["in_class_share"] is None else f"{report['in_class_share']:.2f}"
            errors = (f"{each['test_error']:.2f}" for each in (results, plain))
            rows.append([name, share, f"{report['blind_share']:.2f}", *errors])
    harness.show(["change", "estimate", "blind estimate", "test error, %", "without a pool"], rows)
