"""`upr predict` on a folder of JPEGs beside timm, as whole processes. upr's cache of features is emptied each time."""

import csv
import shutil
import statistics
from pathlib import Path
from typing import Any

import numpy as np

import upr
from benchmarks import harness, photos
from upr import cache, metrics
from upr.models import kernel_head


class Comparison:
    def equal(self, folder: Path) -> float:
        """The percentage of upr's labels that its head also gives to timm's features."""
        classifier = upr.load(folder / "run")
        head, threshold = classifier.trained.forward.variables["params"]["head"], classifier.threshold
        logits, score = kernel_head.apply(head, metrics.unit(np.load(folder / "theirs.npy")), np)
        best = np.array(classifier.class_names)[np.argmax(logits, axis=1)]
        theirs = np.where(threshold is None or threshold.keeps(score), best, "none_of_the_above")
        with (folder / "ours.csv").open() as file:
            return 100 * float(np.mean(theirs == [row["label"] for row in csv.DictReader(file)]))


def run(flags: Any) -> None:
    rows = []
    with harness.scratch() as folder:
        run, labeled = f"--workdir={folder}/run", flags.labeled or photos.make(folder / "labeled", 100)
        harness.python(
            "-m",
            "upr.main",
            "--config=photos",
            run,
            f"--config.data.train={labeled}",
            "--config.prescription.method=none",
        )

        def ours(jpegs: Path) -> tuple[float, float, str]:
            shutil.rmtree(cache.folder("features"))
            return harness.python("-m", "upr.main", "predict", run, jpegs, f"--output={folder}/ours.csv")

        ours(one := photos.make(folder / "one", 1))  # Fills the compilation cache.
        for jpegs in (one, flags.unlabeled or photos.make(folder / "many", flags.photos)):
            theirs = ("-m", "benchmarks.timm_predict", jpegs, folder / "theirs.npy")
            turns = [(*ours(jpegs)[:2], harness.python(*theirs)[0]) for _ in range(flags.rounds)]
            seconds, peak, peer = map(statistics.median, zip(*turns, strict=True))
            with harness.Worker(Comparison) as comparison:
                figures = (seconds, peer, peer / seconds, peak, comparison.call("equal", folder))
            rows.append([f"{len(np.load(folder / 'theirs.npy')):,}", *(f"{figure:.2f}" for figure in figures)])
    harness.show(["JPEGs", "upr, s", "timm, s", "ratio", "upr's peak GiB", "equal labels, %"], rows)
