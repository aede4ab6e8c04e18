"""Streaming 64-pixel batches beside a PyTorch DataLoader, and starting on a pool the size of Tiny Images."""

import os
import time
from pathlib import Path
from typing import Any

import numpy as np

import upr
from benchmarks import harness, photos

EPOCHS, BATCH = 10, 32
TINY_IMAGES = 79_302_017


class Upr:
    def epochs(self, folder: Path, prepared: Path) -> tuple[float, float]:
        """Seconds to prepare, and to stream augmented batches from the prepared set."""
        from upr import runtime

        runtime.configure()
        import jax

        from upr.augment import View
        from upr.composer import Composer, Position
        from upr.data import datasets, feeds, opening
        from upr.data import prepared as preparing
        from upr.pixels import Normalization

        config = upr.load_config("imagenet", {"prescription.method": "none", "data.resident_gib": 0})
        frame, began = datasets.frame_of(config.data), time.perf_counter()
        source = preparing.prepare(opening.open_source(folder), frame, prepared)
        preparation = time.perf_counter() - began
        data = feeds.TrainingSet.of(frame, source)  # Not read into memory, whatever its size.
        composer = Composer(
            BATCH, 2, frame.side, Normalization((128.0,) * 3, (64.0,) * 3), (("main", View("random", 1.2)),)
        )
        pools, compose = data.pools(seed=0, p=0), runtime.jit(composer.next_batch)
        stream = feeds.host_batches(composer, pools, data, Position(), EPOCHS * len(source) // BATCH, slice(None))
        on_device = jax.device_put(pools)
        for step, pixels in enumerate(stream):
            batch = compose(on_device, Position(step), np.arange(BATCH), pixels)
        jax.block_until_ready(batch)
        return preparation, time.perf_counter() - began - preparation


class Torch:
    def epochs(self, folder: Path) -> float:
        import torch
        from torchvision import datasets, transforms

        steps = [
            transforms.Resize(64),
            transforms.RandomCrop(64),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
        ]
        began, images = time.perf_counter(), datasets.ImageFolder(folder, transforms.Compose(steps))
        options = {"num_workers": os.cpu_count(), "persistent_workers": True, "multiprocessing_context": "fork"}
        loader = torch.utils.data.DataLoader(images, BATCH, shuffle=True, **options)  # type: ignore[arg-type]
        for _ in range(EPOCHS):
            for _batch in loader:
                pass
        return time.perf_counter() - began


def _huge_pool(folder: Path) -> None:
    with (folder / "tiny_images.bin").open("wb") as file:
        file.truncate(TINY_IMAGES * 3072)
    random = np.random.default_rng(0)
    np.savetxt(folder / "excluded.txt", random.integers(1, TINY_IMAGES, 120_000), "%d")
    np.savez(
        folder / "labeled.npz", images=random.integers(0, 256, (4000, 32, 32, 3), np.uint8), labels=np.arange(4000) % 10
    )
    data = {
        "train": "labeled.npz[100:]",
        "test": "labeled.npz[:100]",
        "universum": "tiny_images.bin",
        "exclude": "excluded.txt",
    }
    command = [
        "-m",
        "upr.main",
        "--config=cifar10_small",
        "--config.prescription.clean=off",
        *(f"--config.data.{k}={folder / v}" for k, v in data.items()),
    ]
    rows = []
    for steps in (1, 300):
        seconds, peak, _ = harness.python(*command, f"--config.train.steps={steps}", f"--workdir={folder}/run{steps}")
        rows.append([str(steps), f"{seconds:.0f}", f"{peak:.1f}"])
    harness.show([f"steps with a sparse pool of {TINY_IMAGES:,} rows", "whole run, s", "peak GiB"], rows)


def run(flags: Any) -> None:
    with harness.scratch() as folder:
        jpegs = photos.make(folder / "photos", flags.photos)
        with harness.Worker(Upr) as ours, harness.Worker(Torch) as theirs:
            preparation, stream = ours.call("epochs", jpegs, folder / "prepared")
            peer = theirs.call("epochs", jpegs)
        row = [f"{flags.photos:,}", *(f"{x:.1f}" for x in (preparation, stream, peer, peer / (preparation + stream)))]
        harness.show(["JPEGs", "upr prepares, s", f"upr streams {EPOCHS} epochs", "DataLoader", "ratio"], [row])
        _huge_pool(folder)
