"""kill -9 at random moments of training, cleaning, preparing and sweeping. Each must end as if it were unbroken."""

import contextlib
import json
import random
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np

import upr
from benchmarks import harness, photos
from upr.data import opening, prepared

KILLS = 5
SMALL = ["--config.train.steps=100", "--config.train.checkpoint_every=20", "--config.model.width=0.125"]


def _contents(folder: Path) -> list[Any]:
    """Every weight, result and pixel below a folder, without times."""
    found: list[Any] = []
    for path in sorted(folder.rglob("results.json")):
        results = json.loads(path.read_text())
        found.append({k: v for k, v in results.items() if k not in ("seconds", "images_per_second", "resumed_from")})
        found += [
            np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(upr.load(path.parent).trained.forward.variables)
        ]
    if (folder / prepared.MANIFEST).exists():
        found.append(opening.open_source(folder).pixels(prepared.Frame(128)).canvas.tobytes())
    return found


def run(flags: Any) -> None:
    moments, rows = random.Random(0), []
    with harness.scratch() as folder:
        photos.make(folder / "photos", 3000)
        one = ["--config=quickstart", "--config.compare=false", *SMALL]
        commands = {
            "train": [*one, "--workdir"],
            "clean": [
                *one,
                "--config.prescription.clean=auto",
                "--config.data.train=digits:train",
                "--config.data.unknown=digits:unseen",
                "--config.data.universum=digits:pool + digits:test[250:]",
                "--config.data.test=digits:test[:250]",
                "--workdir",
            ],
            "prepare": ["prepare", f"--data={folder / 'photos'}", "--size=128", "--output"],
            "sweep": ["sweep", "--sweep=quickstart", *SMALL, "--workdir"],
        }
        for name, arguments in commands.items():
            whole, broken = (
                ["-m", "upr.main", *arguments, str(folder / f"{name}-{kind}")] for kind in ("whole", "broken")
            )
            seconds, killed = harness.python(*whole)[0], 0
            while killed < KILLS:  # Start-up is left out, and a command that ends first begins again with less time.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    limit = moments.uniform(0.15, 0.45) * seconds
                    subprocess.run([sys.executable, *broken], timeout=limit, capture_output=True, check=True)
                    shutil.rmtree(broken[-1])
                    seconds *= 0.7
                    continue
                killed += 1
            harness.python(*broken)
            expected, found = _contents(Path(whole[-1])), _contents(Path(broken[-1]))
            rows.append([name, killed, "yes" if expected and expected == found else "NO"])
    harness.show(["command", "kills", "ends bit for bit the same"], rows)
