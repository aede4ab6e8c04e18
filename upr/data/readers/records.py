"""Random access to serialised records in shards: ArrayRecord by its index, TFRecord by scanning its frames."""

import os
import struct
from collections.abc import Sequence

import numpy as np
from array_record.python import array_record_module

from upr.data.readers.tars import SpanReader
from upr.errors import InputError


class ArrayRecords:
    """Shards with the given numbers of records. A shard is open only while it is read: there may be thousands."""

    def __init__(self, paths: Sequence[str], counts: Sequence[int]) -> None:
        self.paths, self.starts = paths, np.cumsum([0, *counts])

    def fetch(self, rows: np.ndarray) -> list[bytes]:
        shards = np.searchsorted(self.starts, rows, side="right") - 1
        records = [b""] * len(rows)
        for shard in np.unique(shards):
            slots = np.flatnonzero(shards == shard)
            try:
                reader = array_record_module.ArrayRecordReader(
                    self.paths[shard], "readahead_buffer_size:0,max_parallelism:0"
                )
                found = reader.read((rows[slots] - self.starts[shard]).tolist())
                reader.close()
            except (RuntimeError, IndexError) as error:
                raise InputError(
                    f"{self.paths[shard]} is missing or damaged; delete it and prepare the data again."
                ) from error
            for slot, record in zip(slots, found, strict=True):
                records[slot] = record
        return records


def tfrecords(paths: Sequence[str], counts: Sequence[int]) -> SpanReader:
    """A frame is an 8-byte length, a 4-byte checksum, the record, and another checksum."""
    spans = []
    for index, (path, count) in enumerate(zip(paths, counts, strict=True)):
        with open(path, "rb", buffering=0) as file:
            offset, end = 0, os.path.getsize(path)
            for _ in range(count):
                (size,) = struct.unpack("<Q", os.pread(file.fileno(), 8, offset).ljust(8, b"\xff"))
                spans.append((index, offset + 12, size))
                offset += size + 16
                if offset > end:
                    raise InputError(f"{path} is cut short; delete its folder and prepare the data again.")
    return SpanReader(paths, np.array(spans, np.int64).reshape(-1, 3))
