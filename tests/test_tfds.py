import importlib.util
import json
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds
from array_record.python import array_record_module

import upr
from tests import toys
from upr.data.images import Frame
from upr.data.opening import open_source

IMAGES, LABELS = toys.coloured(12, 0)


class UprToy(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "image": tfds.features.Image(shape=(12, 12, 3)),
            "label": tfds.features.ClassLabel(names=toys.CLASSES),
            "coarse_label": tfds.features.ClassLabel(names=["warm", "cold"]),
        }
        return tfds.core.DatasetInfo(
            builder=self, features=tfds.features.FeaturesDict(features), disable_shuffling=True
        )

    def _split_generators(self, _):
        return {"train": self._generate_examples(LABELS), "unlabelled": self._generate_examples(0 * LABELS - 1)}

    def _generate_examples(self, labels):
        for index, (image, label) in enumerate(zip(IMAGES, labels.tolist(), strict=True)):
            yield index, {"image": toys.encoded(image), "label": label, "coarse_label": min(label, 1)}


@pytest.fixture(scope="module")
def prepared():
    builder = UprToy(file_format="array_record")
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    return Path(builder.data_dir)


def assert_reads(name):
    source = open_source(f"tfds:{name}:train[2:9]")
    assert (source.class_names, source.labels.tolist()) == (toys.CLASSES, LABELS[2:9].tolist())
    np.testing.assert_array_equal(source.read(np.array([6, 0]), Frame(12)).canvas, IMAGES[[8, 2]])


def test_array_record_is_read_with_slices_and_a_choice_of_label(prepared):
    assert_reads("upr_toy")
    coarse = open_source("tfds:upr_toy:train:coarse_label[:3]")
    assert (coarse.class_names, coarse.labels.tolist()) == (("warm", "cold"), [0, 1, 1])


def test_data_prepared_as_tfrecord_is_read_too(prepared):
    folder = shutil.copytree(prepared, prepared.parents[1] / "old_toy" / prepared.name)
    for shard in list(folder.glob("*.array_record*")):
        records = array_record_module.ArrayRecordReader(str(shard)).read_all()
        frames = b"".join(struct.pack("<QI", len(record), 0) + record + bytes(4) for record in records)
        shard.with_name(shard.name.replace("array_record", "tfrecord").replace("upr_", "old_")).write_bytes(frames)
        shard.unlink()
    info = json.loads((folder / "dataset_info.json").read_text())
    (folder / "dataset_info.json").write_text(json.dumps(info | {"name": "old_toy", "fileFormat": "tfrecord"}))
    assert_reads("old_toy")


def test_loading_never_imports_tensorflow(prepared, tmp_path):
    (tmp_path / "tensorflow.py").write_text("import os; os._exit(3)")
    code = (
        "import upr, upr.experiment; from upr.runs.describe import load_data; "
        "data = {'data.train': 'tfds:upr_toy:train', 'data.test': '', 'data.universum': 'tfds:upr_toy:unlabelled'}; "
        "data['prescription.clean'] = 'auto'; "
        "assert len(load_data(upr.load_config('stl10', data)).universum) == 12"
    )
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": str(tmp_path)}, check=True)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("tfds:upr_toy:test", "choose one of"),
        ("tfds:upr_toy", "NAME:SPLIT"),
        ("tfds:upr_toy:train:fine", "coarse_label"),
        ("tfds:cifar11:train", "no data set cifar11"),
        ("tfds:cifar10:train", r"pip install '\.\[tfds\]'"),
        ("tfds:imagenet2012:train", "downloads/manual.*ILSVRC2012_img_train.tar"),
    ],
)
def test_what_is_missing_is_named(prepared, monkeypatch, spec, cause):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: None if name == "tensorflow" else find(name, *rest)
    )
    with pytest.raises(upr.InputError, match=cause):
        open_source(spec)
