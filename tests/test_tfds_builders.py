"""TFDS's real builders on archives in the official layouts. Needs the tfds extra."""

import importlib.util
import itertools
import subprocess
import sys

import jax
import numpy as np
import pytest

import upr
from tests import toys
from upr.data.images import Frame
from upr.data.opening import open_source

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("tensorflow"), reason="needs the tfds extra")

# Runs upr's own child, with the download (whose checksum these archives would fail) replaced by a local file.
OFFLINE = """
import runpy, sys, tensorflow_datasets as tfds
archive = sys.argv.pop()
tfds.download.DownloadManager.download_and_extract = lambda self, url: self.extract(archive)
runpy.run_module("upr.data.readers.tfds", run_name="__main__")
"""


def lines(prefix, count):
    return "".join(f"{prefix}{index}\n" for index in range(count)).encode()


def cifar_rows(images, *labels):
    return np.column_stack([*labels, images.transpose(0, 3, 1, 2).reshape(len(images), -1)]).astype(np.uint8).tobytes()


def cifar10_archive(train, test):
    parts = zip(*(np.array_split(field, 5) for field in train), strict=True)
    members = {f"data_batch_{index}.bin": cifar_rows(*part) for index, part in enumerate(parts, 1)}
    members |= {"test_batch.bin": cifar_rows(*test), "batches.meta.txt": lines("class", 10)}
    return {f"cifar-10-batches-bin/{name}": content for name, content in members.items()}


def cifar100_archive(train, test):
    """Each part is images, coarse labels and fine labels."""
    members = {"train.bin": cifar_rows(*train), "test.bin": cifar_rows(*test)}
    members |= {"coarse_label_names.txt": lines("coarse", 20), "fine_label_names.txt": lines("fine", 100)}
    return {f"cifar-100-binary/{name}": content for name, content in members.items()}


def stl10_archive():
    members = {"class_names.txt": lines("class", 10)}
    for seed, part in enumerate(("train", "test", "unlabeled")):
        images, labels = toys.coloured(12, seed, (96, 96))
        members[f"{part}_X.bin"] = images.transpose(0, 3, 2, 1).tobytes()
        members[f"{part}_y.bin"] = (labels + 1).astype(np.uint8).tobytes()
    return {f"stl10_binary/{name}": content for name, content in members.items()}


def write_imagenet(folder):
    def jpegs(prefix, seed):
        images = toys.noise(4, seed, (70, 90))
        return {f"{prefix}_{index:08}.JPEG": toys.encoded(image, "JPEG") for index, image in enumerate(images, 1)}

    classes = {f"{name}.tar": toys.tar(jpegs(name, seed)) for seed, name in enumerate(("n01440764", "n01443537"))}
    (manual := folder / "tfds/downloads/manual").mkdir(parents=True)
    (manual / "ILSVRC2012_img_train.tar").write_bytes(toys.tar(classes))
    (manual / "ILSVRC2012_img_val.tar").write_bytes(toys.tar(jpegs("ILSVRC2012_val", 2)))
    (pool := folder / "data/winter21_whole").mkdir(parents=True)
    for seed, name in enumerate(("n01439514", "n04000000"), 3):
        (pool / f"{name}.tar").write_bytes(toys.tar(jpegs(name, seed)))
    (folder / "data/wordnet.is_a.txt").write_text("n01439514 n01440764\n")


def go_offline(folder, monkeypatch, archives):
    for name, members in archives.items():
        (folder / f"{name}.tar.gz").write_bytes(toys.tar(members, "w:gz"))
    run = subprocess.run

    def offline(command, **options):
        if "upr.data.readers.tfds" in command:
            command = [sys.executable, "-c", OFFLINE, command[-1], str(folder / f"{command[-1]}.tar.gz")]
        return run(command, **options)

    monkeypatch.setattr(subprocess, "run", offline)
    monkeypatch.setenv("TFDS_DATA_DIR", str(folder / "tfds"))
    monkeypatch.chdir(folder)


def test_the_papers_configs_prepare_their_data_and_train(tmp_path, monkeypatch):
    images, labels = toys.coloured(20, 0, (32, 32))
    hundred = [(toys.noise(20, seed, (32, 32)), labels, 7 * labels) for seed in (10, 11)]
    archives = {
        "cifar10": cifar10_archive((images, labels), toys.coloured(20, 1, (32, 32))),
        "cifar100": cifar100_archive(*hundred),
    }
    go_offline(tmp_path, monkeypatch, archives | {"stl10": stl10_archive()})
    write_imagenet(tmp_path)
    for split, index in itertools.product(("train", "val"), range(4)):
        path = tmp_path / f"data/tiny-imagenet-200/{split}/n{index:08}/0.jpg"
        path.parent.mkdir(parents=True)
        path.write_bytes(toys.encoded(toys.noise(1, index + 1, (64, 64))[0], "JPEG"))

    classes = {"cifar10": 10, "cifar100": 100, "cifar100_coarse": 20, "stl10": 10, "stl10_tiny": 10, "imagenet": 1000}
    for name, count in classes.items():
        config = upr.load_config(name, {"model.width": 1 / 128, "train.steps": 2, "test_views": 1})
        assert upr.train(config, name, devices=jax.devices()[:1])["universum_seen"] > 0
        assert len(upr.load(name).class_names) == count
    assert "tensorflow" not in sys.modules

    source = open_source("tfds:cifar10:train")
    found = zip(source.pixels(Frame(32)).canvas, source.labels, strict=True)
    assert {(x.tobytes(), y) for x, y in found} == {(x.tobytes(), y) for x, y in zip(images, labels, strict=True)}
