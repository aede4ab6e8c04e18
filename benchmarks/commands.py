"""Every command, and the Python call behind it, on a small input and on ten times `cifar10_small`'s."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import upr
from benchmarks import harness

SIZES = {"small": (400, 1000, 1000), "large": (40_000, 100_000, 500_000)}  # Labeled, test and pool images.
SETTINGS = {"model.width": 0.25, "train.steps": 100, "train.evaluate_every": 0, "prescription.clean": "off"}


def _make(folder: Path, counts: tuple[int, int, int]) -> dict[str, Any]:
    random = np.random.default_rng(0)
    train, test, pool = (random.integers(0, 256, (count, 32, 32, 3), np.uint8) for count in counts)
    np.save(folder / "pool.npy", pool)
    for name, images in (("train", train), ("test", test)):
        np.savez(folder / name, images=images, labels=np.arange(len(images)) % 10)
    paths = {"data.train": "train.npz", "data.test": "test.npz", "data.universum": "pool.npy"}
    settings = SETTINGS | {field: str(folder / name) for field, name in paths.items()}
    fields = {
        "config": "cifar10_small",
        "settings": settings | {"data.test": f"{folder}/test.npz[:1000]"},
        "seeds": [0],
    }
    (folder / "grid.py").write_text(f"import upr\ndef get_sweep():\n    return upr.Sweep(**{fields})\n")
    return settings


class Python:
    """One process that goes from call to call, as a notebook does."""

    def make(self, folder: Path, counts: tuple[int, int, int]) -> dict[str, Any]:
        return _make(folder, counts)

    def seconds(self, name: str, folder: Path, settings: dict[str, Any]) -> float | None:
        config, run, test = upr.load_config("cifar10_small", settings), folder / "python", settings["data.test"]
        calls: dict[str, Callable[[], Any]] = {
            "train": lambda: upr.train(config, run),
            "audit": lambda: upr.audit_pool(config, run),
            "evaluate": lambda: upr.load(run).evaluate(),
            "predict": lambda: upr.load(run).predict(test),
            "calibrate": lambda: upr.load(run).calibrate(test),
            "export": lambda: upr.load(run).export(folder / "python.jax"),
            "sweep": lambda: upr.run_sweep(folder / "grid.py", folder / "python-sweep"),
            "report": lambda: upr.report([folder / "python-sweep"], folder / "python-report"),
        }
        return harness.timed(calls[name]) if name in calls else None


def _refusals() -> None:
    wrong = {
        "--help": ["--help"],
        "a wrong flag": ["--config=quickstart", "--config.stpes=1"],
        "a wrong path": ["--config=quickstart", "--config.data.train=absent"],
    }
    command = [sys.executable, "-m", "upr.main"]
    times = [harness.timed(lambda a=a: subprocess.run([*command, *a], capture_output=True)) for a in wrong.values()]  # type: ignore[misc]
    harness.show([f"{name}, s" for name in wrong], [[f"{seconds:.2f}" for seconds in times]])


def run(flags: Any) -> None:
    _refusals()
    rows: dict[str, list[str]] = {}
    for counts in SIZES.values():
        with harness.scratch() as folder, harness.Worker(Python) as python:
            settings, own = python.call("make", folder, counts), f"--workdir={folder}/command"
            config, test = (
                ["--config=cifar10_small", *(f"--config.{k}={v}" for k, v in settings.items())],
                settings["data.test"],
            )
            commands = {
                "train": [*config, own],
                "audit": [*config, own],
                "evaluate": [own],
                "predict": [own, test, f"--output={folder}/labels.csv"],
                "calibrate": [own, f"--data={test}"],
                "export": [own, f"--output={folder}/command.jax"],
                "complexity": [own, "--sign_steps=20"],
                "prepare": [f"--data={test}", "--size=32", f"--output={folder}/prepared"],
                "sweep": [f"--sweep={folder}/grid.py", f"--workdir={folder}/sweep"],
                "report": [folder / "sweep"],
            }
            for name, arguments in commands.items():
                seconds, peak, _ = harness.python("-m", "upr.main", name, *arguments)
                called = python.call("seconds", name, folder, settings)
                rows.setdefault(name, [name]).extend(
                    [f"{seconds:.1f}", f"{called:.1f}" if called else "n/a", f"{peak:.1f}"]
                )
    harness.show(
        ["", *(f"{size}: {what}" for size in SIZES for what in ("command, s", "Python, s", "peak GiB"))], rows.values()
    )
