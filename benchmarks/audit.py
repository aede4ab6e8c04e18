"""The audit on CIFAR: planted copies, the estimate on pretrained features, and time against the pool's size."""

import dataclasses
import io
from typing import Any

import numpy as np
from PIL import Image

import upr
from benchmarks import harness
from upr import distributed, recipe, runtime
from upr.audit import duplicates, evidence
from upr.audit.pilots import Pilots
from upr.data import datasets, joined, opening, specs
from upr.data.readers import arrays
from upr.runs.describe import describe, load_data

POOL = 2000


def _copy(image: np.ndarray, random: np.random.Generator) -> bytes:
    side, file = int(random.choice([16, 20, 24, 32, 48, 64, 128])), io.BytesIO()
    method = int(random.choice([Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS]))
    Image.fromarray(image).resize((side, side), method).save(file, "JPEG", quality=int(random.integers(50, 96)))
    return file.getvalue()


def copies(flags: Any) -> None:
    data, random = load_data(upr.load_config("cifar10_small", harness.sources(flags))), np.random.default_rng(0)
    splits, pool = data.parts("train", "test"), data.parts("universum")["universum"]
    originals = splits["test"].sample_rows(1000)
    planted = [data.frame.fit(_copy(image, random)) for image in splits["test"].read(originals, data.frame).canvas]
    found = duplicates.find(arrays.from_arrays("planted", np.stack(planted)), splits, data.frame)
    alarms = duplicates.find(pool, splits, data.frame)
    harness.show(
        ["of 1,000 planted copies, found", "with their own original", f"alarms in {len(pool):,}", "exact"],
        [
            [
                len(found),
                sum(d.split == "test" and d.row == originals[d.pool_row] for d in found),
                len(alarms),
                [d for d in alarms if d.exact],
            ]
        ],
    )


def pretrained(flags: Any) -> None:
    """All pools are drawn from the same images, so that their features are computed once."""
    changes = {"model.name": "resnet50", "data.size": 128, "prescription.keep": 0, "data.test": f"{flags.test}[:10]"}
    config = upr.load_config("photos", harness.sources(flags) | changes)
    data = load_data(config)
    run, inside = describe(config, data), opening.open_source(f"{specs.unsliced(flags.train)}[-{POOL}:]")
    built, foreign, rows = recipe.build(config, 10, run.normalization), data.parts("universum")["universum"], []
    with harness.scratch() as folder:
        pilots = Pilots(built, distributed.make_mesh(), folder, run.key)
        for truth in (0, 0.1, 0.5, 0.9):
            count = round(truth * POOL)
            pool = joined.join(inside.select(slice(count)), foreign.select(slice(count, None)))
            found = evidence.gather(pilots, data, dataclasses.replace(pool, labels=None), pilot_steps=0)
            estimate = found.estimates(len(run.class_names))[0]
            rows.append([truth, f"{estimate.share:.3f}", "{:.3f} to {:.3f}".format(*estimate.interval)])
    harness.show(["true share", "ResNet-50 at 128 pixels", "interval"], rows)


def scaling(flags: Any) -> None:
    images, rows = opening.open_source(flags.universum).pixels(datasets.Frame(32)).canvas, []
    for size in (50_000, 500_000):
        with harness.scratch() as folder:
            pool = np.lib.format.open_memmap(folder / "pool.npy", "w+", np.uint8, (size, *images.shape[1:]))
            for start in range(0, size, len(images)):
                pool[start : start + len(images)] = images[: size - start]
            del pool
            given = (
                f"--config.{k}={v}"
                for k, v in (harness.sources(flags) | {"data.universum": folder / "pool.npy"}).items()
            )
            seconds, peak, _ = harness.python(
                "-m", "upr.main", "audit", "--config=cifar10_small", f"--workdir={folder}", *given
            )
        rows.append([f"{size:,}", f"{seconds:.0f}", f"{peak:.1f}"])
    harness.show(["pool", "seconds", "peak GiB"], rows)


def run(flags: Any) -> None:
    runtime.configure()
    for part in (scaling, copies, pretrained):  # A child's peak counts what its parent held when it began.
        part(flags)
