"""Time to 25% test error, as whole processes: each side climbs its ladder of run lengths until a run gets there."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np

import upr
from benchmarks import harness

TARGET = 25.0
UPR_STEPS = (200, 250, 300, 400)
PEER_STEPS = (450, 700, 1000, 1500)
PEER_RATE = 0.03  # The best of 0.01, 0.03 and 0.1 in short runs on validation images.


class Converter:
    def save(self, overrides: dict[str, str], path: Path) -> None:
        """The same images, normalisation and whitening layer, for the peer."""
        from upr.data import datasets, feeds, labels
        from upr.models import fastnet

        data = datasets.load(upr.load_config("cifar10_small", overrides).data)
        images = {name: getattr(data, name).pixels(data.frame).canvas for name in ("train", "test", "universum")}
        mean, deviation = feeds.measure_normalization(data.train, data.frame)
        whitening = fastnet.whitening_kernel((images["train"][:1024] - mean) / deviation)
        known = {"train_labels": labels.of(data.train), "test_labels": labels.of(data.parts("test")["test"])}
        np.savez(path, mean=mean, deviation=deviation, whitening=whitening, **images, **known)  # type: ignore[arg-type]


def run(flags: Any) -> None:
    overrides = harness.sources(flags)
    with harness.scratch() as folder:
        with harness.Worker(Converter) as converter:
            converter.call("save", overrides, folder / "data.npz")

        def ours(steps: int) -> tuple[float, float, float]:
            shutil.rmtree(folder / "cache/upr/compiled", ignore_errors=True)
            settings = overrides | {"train.steps": steps, "train.evaluate_every": 0, "prescription.clean": "off"}
            given = (f"--config.{name}={value}" for name, value in settings.items())
            seconds, peak, _ = harness.python(
                "-m", "upr.main", "--config=cifar10_small", f"--workdir={folder}/{steps}", *given
            )
            return seconds, peak, json.loads((folder / f"{steps}/results.json").read_text())["test_error"]

        def theirs(steps: int) -> tuple[float, float, float]:
            seconds, peak, output = harness.python(
                "-m", "benchmarks.outlier_exposure", folder / "data.npz", steps, PEER_RATE
            )
            return seconds, peak, float(output.split()[-1])

        sides, rows, reached = {"upr": (ours, UPR_STEPS), "Outlier Exposure": (theirs, PEER_STEPS)}, [], {}
        longest = {}
        for rung in range(len(UPR_STEPS)):
            for name in [name for name in sides if name not in reached]:
                side, ladder = sides[name]
                seconds, peak, error = side(ladder[rung])
                rows.append([name, str(ladder[rung]), f"{error:.2f}", f"{seconds:.0f}", f"{peak:.1f}"])
                longest[name] = seconds
                if error <= TARGET:
                    reached[name] = seconds
    harness.show(["side", "steps", "test error, %", "seconds", "peak GiB"], sorted(rows, key=lambda row: row[0]))
    if "upr" in reached:
        bound = "" if "Outlier Exposure" in reached else "more than "
        print(f"Ratio of the times to {TARGET:g}%: {bound}{longest['Outlier Exposure'] / reached['upr']:.1f}")
