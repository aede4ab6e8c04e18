"""TensorFlow Datasets, read without TensorFlow. A set that is not yet on disk is prepared in a child process."""

import dataclasses
import hashlib
import importlib.util
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils
from tensorflow_datasets.proto import tf_example_pb2

from upr import cache, config, console, files
from upr.data.readers import folders, records
from upr.data.source import Locate, Source, prefetched, spans
from upr.errors import InputError

gcs_utils._is_gcs_disabled = True  # Opening data that is on disk must not ask a cloud bucket.


@dataclasses.dataclass(frozen=True)
class ExampleReader:
    origin: str
    paths: list[str]
    records: Callable[[np.ndarray], list[bytes]]

    def features(self, rows: np.ndarray, name: str) -> list[Any]:
        return [tf_example_pb2.Example.FromString(record).features.feature[name] for record in self.records(rows)]

    def fetch(self, rows: np.ndarray) -> list[bytes]:
        return [feature.bytes_list.value[0] for feature in self.features(rows, "image")]

    def name(self, row: int) -> str:
        return f"{self.origin}[{row}]"

    def stamp(self, rows: np.ndarray, locate: Locate) -> str:
        return folders.stamp_of(self.paths, rows, locate)


def _builder(name: str) -> Any:
    if ":" in name or not name:
        raise InputError(f"tfds:{name} is not a data set; write tfds:NAME:SPLIT.")
    try:
        return tfds.core.read_only_builder.builder_from_files(name)
    except tfds.core.DatasetNotFoundError:
        pass
    try:
        return tfds.builder(name, file_format="array_record", try_gcs=False)
    except (tfds.core.DatasetNotFoundError, ValueError) as error:
        raise InputError(f"TFDS has no data set {name}; check the name, or TFDS_DATA_DIR if it is your own.") from error
    except ImportError as error:
        raise _needs_extra(name) from error


def _needs_extra(name: str) -> InputError:
    return InputError(
        f"tfds:{name} is not prepared yet, and preparing needs TensorFlow; run `pip install '.[tfds]'` in upr's "
        "checkout, or set TFDS_DATA_DIR to a folder that has it."
    )


def _prepared(name: str) -> Any:
    builder = _builder(name)
    if builder.is_prepared():
        return builder
    manual = builder.data_dir_root / "downloads" / "manual"
    if builder.MANUAL_DOWNLOAD_INSTRUCTIONS and not (manual.exists() and any(manual.iterdir())):
        instructions = " ".join(builder.MANUAL_DOWNLOAD_INSTRUCTIONS.split())
        raise InputError(f"tfds:{name} needs a manual download into {manual}. TFDS says: {instructions}")
    if not importlib.util.find_spec("tensorflow"):
        raise _needs_extra(name)
    with files.locked(cache.folder("tfds"), wait=True):
        console.say(f"Preparing tfds:{name} in {builder.data_dir_root}; this happens once.")
        if subprocess.run([sys.executable, "-m", __name__, name], stdout=sys.__stderr__).returncode:
            raise InputError(f"TFDS could not prepare {name}; the lines above say why.")
    return _builder(name)


def _labels(reader: ExampleReader, count: int, feature: str) -> np.ndarray:
    """Labels lie among the pictures, so finding them reads the whole split. They are kept for the next time."""
    key = hashlib.sha256(f"{reader.stamp(np.arange(0), os.path.realpath)}{feature}".encode()).hexdigest()
    path = cache.folder("labels") / f"{key}.npy"
    with files.locked(path.parent, wait=True):
        if not path.exists():
            parts = prefetched(lambda rows: reader.features(rows, feature), spans(count, 256))
            bar = console.progress(parts, total=-(-count // 256), desc="Reading labels", delay=2, leave=False)
            labels = np.array([label.int64_list.value[0] for part in bar for label in part], np.int32)
            files.write_array(path, labels)
    return np.load(path)


def open_tfds(text: str) -> Source:
    """`NAME:SPLIT`, or `NAME:SPLIT:FEATURE` to take the labels from another feature than `label`."""
    if text.count(":") not in (1, 2):
        raise InputError(f"tfds:{text} is not a source; write tfds:NAME:SPLIT, as in tfds:cifar10:train[:4000].")
    name, split, *chosen = text.split(":")
    builder = _prepared(name)
    info, feature = builder.info, "".join(chosen) or "label"
    if split not in info.splits and builder.MANUAL_DOWNLOAD_INSTRUCTIONS:
        raise InputError(
            f"tfds:{name} was prepared with only {', '.join(info.splits)}; if it should have {split}, add that archive "
            f"to the manual downloads and delete {builder.data_dir}."
        )
    config.choose(f"The split of tfds:{name}", split, list(info.splits))
    if not isinstance(dict(info.features).get("image"), tfds.features.Image):
        raise InputError(f"tfds:{name} has no feature called image; choose an image data set.")
    classes = {key: value for key, value in info.features.items() if isinstance(value, tfds.features.ClassLabel)}
    if chosen:
        config.choose(f"The label feature of tfds:{name}", feature, classes)
    formats: dict[str, Any] = {"array_record": records.ArrayRecords, "tfrecord": records.tfrecords}
    stored = info.file_format.value if info.file_format else "tfrecord"
    config.choose(f"The file format of tfds:{name}", stored, formats)
    shards = info.splits[split].file_instructions
    paths, counts = [shard.filename for shard in shards], [shard.examples_in_shard for shard in shards]
    reader = ExampleReader(f"tfds:{name}:{split}", paths, formats[stored](paths, counts).fetch)
    source = Source(f"tfds:{text}", reader, range(sum(counts)))
    if feature not in classes:
        return source
    labels = _labels(reader, len(source), feature)
    return dataclasses.replace(source, labels=labels, class_names=tuple(classes[feature].names))


if __name__ == "__main__":
    _builder(sys.argv[1]).download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
