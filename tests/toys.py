"""Small data and runs that the tests share."""

import io
import json
import os
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import jax
import numpy as np
from PIL import Image

import upr
from upr import distributed, recipe
from upr.data.feeds import TrainingSet
from upr.runs.describe import describe, load_data
from upr.training.state import to_flax_order
from upr.training.trainer import Trainer

CLASSES = ("red", "green", "blue")
# Computed in 120-digit or rational arithmetic, and rounded once.
REFERENCE = json.loads((Path(__file__).parent / "reference_values.json").read_text())
BACKBONES = json.loads((Path(__file__).parent / "reference_backbones.json").read_text())
SETTINGS = {
    "data.size": 12,
    "model.width": 1 / 16,
    "prescription.clean": "off",
    "train.steps": 40,
    "train.batch_size": 16,
    "train.learning_rate": 0.05,
    "train.checkpoint_every": 20,
    "train.evaluate_every": 0,
    "train.log_every": 10,
}
PAPER = {
    "model__name": "convnet9",
    "model__width": 1 / 64,
    "model__dropout": True,
    "data__size": 32,
    "train__learning_rate": 0.005,
}


def coloured(count, seed, shape=(12, 12)):
    """Noisy images in which the label's channel is brightest."""
    labels = np.arange(count) % 3
    images = np.random.default_rng(seed).integers(0, 100, (count, *shape, 3)) + 150 * np.eye(3)[labels][:, None, None]
    return images.astype(np.uint8), labels


def noise(count, seed, shape=(12, 12)):
    return np.random.default_rng(seed).integers(0, 256, (count, *shape, 3), np.uint8)


def save(path, images, labels=None, class_names=CLASSES):
    np.savez(path, images=images, **({} if labels is None else {"labels": labels, "class_names": class_names}))
    return str(path)


def write_arrays(folder):
    return {
        "data.train": save(folder / "train.npz", *coloured(90, 0)),
        "data.test": save(folder / "test.npz", *coloured(41, 1)),
        "data.universum": save(folder / "pool.npz", noise(70, 2)),
    }


def config(data, **changes):
    """`train__steps=3` overrides train.steps."""
    return upr.load_config("cifar10_small", SETTINGS | data | {k.replace("__", "."): v for k, v in changes.items()})


def flags(data, folder, **changes):
    settings = SETTINGS | data | {k.replace("__", "."): v for k, v in changes.items()}
    return ["--config=cifar10_small", f"--workdir={folder}", *(f"--config.{k}={v}" for k, v in settings.items())]


def start(arguments, *, devices=4, prefix=()):
    return subprocess.Popen(
        [*prefix, sys.executable, "-m", "upr.main", *arguments],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_for(condition, process):
    deadline = time.monotonic() + 180
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def weights(folder):
    return flat(upr.load(folder).trained.forward.variables)


def predictor(name, size, classes, width=1.0, **options):
    settings = {
        "model.name": name,
        "model.options": options,
        "model.width": width,
        "data.size": size,
        "prescription.method": "none",
    }
    return recipe.predictor(upr.load_config("quickstart", settings), classes, None)


def trainer(config, devices=4, change=lambda data: data):
    data = load_data(config)
    built = recipe.build(config, len(data.train.class_names), describe(config, data).normalization)
    training_set = change(TrainingSet.of(data.frame, data.train, data.universum))
    return Trainer(built, training_set, distributed.make_mesh(jax.devices()[:devices]))


def variables(training):
    return to_flax_order(training.state.variables)


def advanced(config, devices, calls):
    """The flat variables before and after the given calls, and the universum's count."""
    with trainer(config, devices) as training:
        before = flat(variables(training))
        for count in calls:
            jax.block_until_ready(training.advance(count))
        return before, flat(variables(training)), training.universum_seen


def assert_same_path(one, other, tolerance=2e-3):
    assert one[2] == other[2] > 0
    assert np.linalg.norm(one[1] - other[1]) < tolerance * np.linalg.norm(one[1] - one[0])


def results(folder):
    return json.loads((folder / "results.json").read_text())


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, format, **options)
    return file.getvalue()


def write_folders(folder, images, labels, class_names=CLASSES):
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / class_names[label]).mkdir(parents=True, exist_ok=True)
        (folder / class_names[label] / f"{index:04}.png").write_bytes(encoded(image))
    return folder


def tar(members, mode="w"):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode) as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return file.getvalue()
