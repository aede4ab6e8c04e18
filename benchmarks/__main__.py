"""python -m benchmarks [SUITE]... prints Markdown tables. It uses a GPU if there is one."""

import importlib
import os
import subprocess
import sys
from collections.abc import Sequence

from absl import app, flags

SUITES = (
    "steps",
    "gpu",
    "startup",
    "composer",
    "whole_run",
    "fast_paths",
    "streaming",
    "predict",
    "scores",
    "parity",
    "theory",
    "audit",
    "cameras",
    "few_labels",
    "commands",
    "kills",
)

flags.DEFINE_integer("rounds", 3, "how many turns each side takes")
flags.DEFINE_list("cases", [], "for steps, scores and parity: only these, such as fastnet@0.5 or cifar10_oe")
flags.DEFINE_list("works", ["train", "infer"], "for steps: what to time")
flags.DEFINE_string("train", "tfds:cifar10:train[:4000]", "for whole runs: the labeled images")
flags.DEFINE_string("test", "tfds:cifar10:test", "for whole runs: the test images")
flags.DEFINE_string("universum", "tfds:cifar100:train", "for whole runs: the pool")
flags.DEFINE_list("sets", [], "for few_labels: folders of class folders, with 150 photos or more in each")
flags.DEFINE_string("random", "", "for few_labels: a folder of 400 unrelated pictures")
flags.DEFINE_string("labeled", "", "for predict: class folders to train on, in place of made ones")
flags.DEFINE_string("unlabeled", "", "for predict: a folder of folders of photos, in place of made ones")
flags.DEFINE_string("peers", "", "for parity: a folder with clones of outlier-exposure, OpenOOD and energy_ood")
flags.DEFINE_integer("photos", 4000, "for streaming and predict: how many JPEGs to make")


def main(arguments: Sequence[str]) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The sides share one GPU.
    if set(arguments[1:]) - set(SUITES):
        raise app.UsageError(f"Choose suites from {', '.join(SUITES)}.")
    if len(suites := arguments[1:] or SUITES) == 1:
        print(f"\n## {suites[0]}\n", flush=True)
        importlib.import_module(f"benchmarks.{suites[0]}").run(flags.FLAGS)
        return
    given = [flag.serialize() for flag in flags.FLAGS.get_flags_for_module(sys.argv[0]) if flag.present]
    for suite in suites:  # Each in a process of its own: a child's peak memory counts what its parent held.
        subprocess.run([sys.executable, "-m", "benchmarks", suite, *given], check=True)


if __name__ == "__main__":
    app.run(main)
