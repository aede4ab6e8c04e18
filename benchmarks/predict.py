"""`upr predict` on a folder of JPEGs beside timm, as whole processes."""

import statistics
from typing import Any

from benchmarks import harness, photos


def run(flags: Any) -> None:
    rows = []
    with harness.scratch() as folder:
        run = f"--workdir={folder}/run"
        labeled = f"--config.data.train={photos.make(folder / 'labeled', 100)}"
        harness.python("-m", "upr.main", "--config=photos", run, labeled, "--config.prescription.method=none")
        for count in (1, flags.photos // 10, flags.photos):
            jpegs = photos.make(folder / str(count), count)
            ours = ("-m", "upr.main", "predict", run, jpegs, f"--output={folder}/ours.csv")
            theirs = ("-m", "benchmarks.timm_predict", jpegs, folder / "theirs.csv")
            if count == 1:
                harness.python(*ours)  # Fills the compilation cache.
            turns = [[harness.python(*side)[:2] for side in (ours, theirs)] for _ in range(flags.rounds)]
            seconds, peak = ([statistics.median(turn[side][i] for turn in turns) for side in (0, 1)] for i in (0, 1))
            rows.append(
                [f"{count:,}", *(f"{x:.1f}" for x in seconds), f"{seconds[1] / seconds[0]:.2f}", f"{peak[0]:.2f}"]
            )
    harness.show(["JPEGs", "upr, s", "timm, s", "ratio", "upr's peak GiB"], rows)
