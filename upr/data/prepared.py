"""Pictures decoded and shrunk once, in sharded ArrayRecord. docs/data.md describes the format."""

import dataclasses
import hashlib
import os
import shutil
import struct
from pathlib import Path

import numpy as np
import tqdm
from array_record.python import array_record_module

from upr import cache, console, files, migrations
from upr.data import joined, specs
from upr.data.images import Frame
from upr.data.readers.folders import FileReader
from upr.data.readers.records import ArrayRecords
from upr.data.source import Locate, Source, prefetched, spans
from upr.errors import InputError

MANIFEST = "prepared.json"
_STAMPS = "stamps.npy"  # In a cache: what each record was made from.
_SHARD_BYTES = 2**26
_SHAPE = struct.Struct("<HH")


@dataclasses.dataclass(frozen=True)
class PreparedReader:
    folder: Path
    records: ArrayRecords
    lease: object = None  # On the cache's entry, if the folder is one.

    def fetch(self, rows: np.ndarray) -> list[np.ndarray]:
        records = self.records.fetch(rows)
        return [np.ndarray((*_SHAPE.unpack_from(record), 3), np.uint8, record, _SHAPE.size) for record in records]

    def name(self, row: int) -> str:
        return f"{self.folder}[{row}]"

    def stamp(self, rows: np.ndarray, locate: Locate) -> None:
        return None


def _shard(folder: Path, index: int) -> tuple[Path, Path]:
    """The records, and the notes on them. The notes are written last, and mark the shard as done."""
    return folder / f"{index:05}.array_record", folder / f"{index:05}.json"


def _manifest(source: Source, frame: Frame, locate: Locate) -> dict:
    stamp = source.reader.stamp(source.reader_rows(np.arange(len(source))), locate)
    digest = hashlib.sha256(b"" if source.labels is None else source.labels.tobytes())
    if stamp is None:
        digest.update(source.sample(256).pixels(frame).canvas)
    per_shard = max(1, _SHARD_BYTES // Frame(frame.side).bytes)
    return {
        "format": migrations.current("prepared"),
        "frame": dataclasses.asdict(frame),
        "class_names": list(source.class_names),
        "pictures": len(source),
        "per_shard": per_shard,
        "shards": -(-len(source) // per_shard),
        "stamp": f"{stamp or ''}{digest.hexdigest()}",
    }


def _write_shard(source: Source, frame: Frame, records: Path, notes: Path, bar: tqdm.tqdm) -> None:
    unreadable: dict[int, str] = {}
    parts = spans(len(source), 32)
    with files.replacing(records) as temporary:
        writer = array_record_module.ArrayRecordWriter(str(temporary), "group_size:1,uncompressed")
        try:
            for index, (pixels, errors) in zip(
                parts, prefetched(lambda i: source.try_read(i, frame), parts), strict=True
            ):
                unreadable |= errors
                for slot in np.flatnonzero(~np.isin(index, list(errors))).tolist():
                    image = pixels.upright(slot)
                    writer.write(_SHAPE.pack(*image.shape[:2]) + image.tobytes())
                bar.update(len(index))
            writer.close()
        except RuntimeError as error:
            raise OSError(f"cannot write {records}: {error}") from error
    labels = None if source.labels is None else np.delete(source.labels, list(unreadable)).tolist()
    left_out = [{"row": row, "name": source.name(row), "why": why} for row, why in unreadable.items()]
    files.write_json(notes, {"count": len(source) - len(unreadable), "labels": labels, "unreadable": left_out})


def _is_done(part: Source, frame: Frame, records: Path, notes: Path) -> bool:
    """What could not be read is tried again: a decoder may have run out of memory, and called that damage."""
    if not (records.exists() and notes.exists()):
        return False
    rows = np.array([entry["row"] for entry in files.read_json(notes)["unreadable"]], int)
    return all(len(part.try_read(rows[some], frame)[1]) == len(some) for some in spans(len(rows), 32))


def _write(source: Source, frame: Frame, folder: Path, manifest: dict) -> list[int]:
    """Writes the shards that are missing. Returns the positions in `source` that could not be read, and lists them."""
    for left_by_a_kill in folder.glob(f"{files.PARTIAL}*"):
        left_by_a_kill.unlink()
    if not (folder / MANIFEST).exists():
        files.write_json(folder / MANIFEST, manifest)
    size, unreadable = manifest["per_shard"], []
    with console.progress(total=len(source), desc=f"Shrinking {source.spec}", unit=" images", delay=1) as bar:
        for index in range(manifest["shards"]):
            part, (records, notes) = source.select(slice(index * size, (index + 1) * size)), _shard(folder, index)
            if _is_done(part, frame, records, notes):
                bar.total -= len(part)
            else:
                notes.unlink(missing_ok=True)
                _write_shard(part, frame, records, notes, bar)
    for index in range(manifest["shards"]):  # After the bar: a line would draw it early, and it would then stay open.
        for entry in files.read_json(_shard(folder, index)[1])["unreadable"]:
            unreadable.append(index * size + entry["row"])
            console.say(f"Left out {source.name(unreadable[-1])}: {entry['why']}.")
    if len(unreadable) == len(source):
        raise InputError(f"No picture in {source.spec} can be read; the lines above say why.")
    return unreadable


def prepare(source: Source, frame: Frame, folder: Path) -> Source:
    """Writes `source` into a new folder, or finishes one that was interrupted."""
    with files.locked(folder):
        if (path := folder / MANIFEST).exists():  # It is finished as it was begun.
            begun = migrations.read_json("prepared", path)["frame"]
            frame = dataclasses.replace(frame, rules=begun["rules"], white=frame.white if begun["rules"] > 1 else 0.0)
        manifest = _manifest(source, frame, os.path.abspath)
        others = [name for name in os.listdir(folder) if not name.startswith(".")]
        is_other_data = migrations.read_json("prepared", path) != manifest if path.exists() else bool(others)
        if is_other_data:
            raise InputError(f"{folder} holds other data, or this data before it changed; give a new folder.")
        _write(source, frame, folder, manifest)
    return open_prepared(folder)


def _with_unchanged(pictures: Source, stamps: np.ndarray, older: Path) -> Source:
    """The same pictures, of which those that an older cache has under the same stamp are read from there."""
    if not all(path.with_suffix(".json").exists() for path in older.glob("*.array_record")):
        return pictures
    known = {stamp: row for row, stamp in enumerate(np.load(older / _STAMPS).tolist())}
    rows = [len(pictures) + known[stamp] if stamp in known else row for row, stamp in enumerate(stamps.tolist())]
    return dataclasses.replace(joined.join(pictures, open_prepared(older)).select(np.array(rows)), spec=pictures.spec)


def cached(source: Source, frame: Frame) -> Source:
    """`source` without its unreadable pictures, read from a cache that is rebuilt when its files change."""
    origin = (specs.anchored(source.spec, os.path.realpath), isinstance(source.rows, range), frame)
    entry = cache.folder("images") / hashlib.sha256(repr(origin).encode()).hexdigest()[:32]
    pictures, lease = dataclasses.replace(source, labels=None, class_names=()), cache.use(entry)
    with files.locked(entry, wait=True):
        manifest = _manifest(pictures, frame, os.path.realpath)
        # A run that still streams the old cache then fails to find it, rather than reading other pictures.
        folder = entry / hashlib.sha256(repr(manifest).encode()).hexdigest()[:32]
        stale = set(entry.glob("[!.]*")) - {folder}
        is_new, stamps = not (folder / _STAMPS).exists(), np.zeros(len(source), "S16")
        if is_new and isinstance(source.reader, FileReader):
            stamps = source.reader.file_stamps(source.reader_rows(np.arange(len(source))))
            for older in (older for older in stale if (older / _STAMPS).exists()):
                pictures = _with_unchanged(pictures, stamps, older)
        rows = np.delete(np.arange(len(source)), _write(pictures, frame, folder, manifest))
        if is_new or len(np.load(folder / _STAMPS)) != len(rows):
            files.write_array(folder / _STAMPS, stamps[rows])
        for older in stale:
            shutil.rmtree(older)
        readable = source.select(rows)
        return dataclasses.replace(readable, cache=(frame, open_prepared(folder, lease)))


def open_prepared(folder: Path, lease: object = None) -> Source:
    with files.stored(folder):
        return _open(folder, lease)


def _open(folder: Path, lease: object) -> Source:
    manifest = migrations.read_json("prepared", folder / MANIFEST)
    shards = [_shard(folder, index) for index in range(manifest["shards"])]
    if not all(path.exists() for shard in shards for path in shard):
        raise InputError(f"{folder} is only partly prepared; run the same `upr prepare` again to finish it.")
    notes = [files.read_json(path) for _, path in shards]
    counts, names = [note["count"] for note in notes], tuple(manifest["class_names"])
    reader = PreparedReader(folder, ArrayRecords([str(path) for path, _ in shards], counts), lease)
    labels = np.concatenate([np.array(note["labels"], np.int32) for note in notes]) if names else None
    return Source(str(folder), reader, range(sum(counts)), labels, names)
