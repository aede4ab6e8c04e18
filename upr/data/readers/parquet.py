"""Parquet files that hold their pictures, as Hugging Face's data sets do, or that list them."""

import dataclasses
import functools
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.parquet

from upr.data.readers import columns, folders, layout, lists, tables
from upr.data.source import Locate, Source
from upr.data.specs import Options
from upr.errors import InputError


class ParquetReader:
    """A row group is read whole, so the last few are kept."""

    def __init__(self, origin: Path, paths: Sequence[str], column: str) -> None:
        self.origin, self.paths, self.column = origin, paths, column
        described = [(path, pyarrow.parquet.read_metadata(path)) for path in paths]
        self.groups = [(path, index) for path, each in described for index in range(each.num_row_groups)]
        counts = [each.row_group(index).num_rows for _, each in described for index in range(each.num_row_groups)]
        self.starts = np.cumsum([0, *counts])
        self._group = functools.lru_cache(maxsize=4)(self._read_group)

    def _read_group(self, group: int) -> Any:
        path, index = self.groups[group]
        return pyarrow.parquet.ParquetFile(path).read_row_group(index, [self.column])[self.column]

    def fetch(self, rows: np.ndarray) -> list[bytes]:
        groups, found = np.searchsorted(self.starts, rows, side="right") - 1, [b""] * len(rows)
        for slot in np.argsort(groups, kind="stable"):
            cell = self._group(int(groups[slot]))[int(rows[slot] - self.starts[groups[slot]])].as_py()
            found[slot] = (cell["bytes"] if isinstance(cell, dict) else cell) or b""
        return found

    def name(self, row: int) -> str:
        return f"{self.origin}[{row}]"

    def stamp(self, rows: np.ndarray, locate: Locate) -> str:
        return folders.stamp_of(self.paths, rows, locate)


def _holds_pictures(kind: Any) -> bool:
    is_struct = pyarrow.types.is_struct(kind) and kind.get_field_index("bytes") >= 0
    return is_struct or pyarrow.types.is_binary(kind) or pyarrow.types.is_large_binary(kind)


def _table(paths: Sequence[str], schema: Any, names: list[str]) -> tables.Table:
    """Hugging Face stores a class as a number, and the classes' names among the metadata."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    content, cells = pyarrow.parquet.read_table(list(paths), columns=names), []
    for name in names:
        feature = features.get(name)
        known = dict(enumerate(feature.get("names", ()))) if isinstance(feature, dict) else {}
        cells.append(
            [tables.cell_text(known.get(value, value) if known else value) for value in content[name].to_pylist()]
        )
    rows = [list(row) for row in zip(*cells, strict=True)]
    return tables.Table(names, rows, list(range(1, len(rows) + 1)))


def open_parquet(origin: Path, paths: Sequence[str], options: Options) -> Source:
    """Files named like `train-00000-of-00002.parquet` are of the split that their names begin with."""
    splits = [os.path.basename(path).partition("-")[0].removesuffix(".parquet") for path in paths]
    by_file = layout.are_splits(splits)
    if by_file and options.split is not None:
        chosen = layout.in_split(folders.from_files(str(origin), paths), splits, options)
        paths, options = [paths[row] for row in chosen.rows], options._replace(split=None)
    try:
        schema = pyarrow.parquet.read_schema(paths[0])
        pictures = [field.name for field in schema if _holds_pictures(field.type)]
        table = _table(paths, schema, [name for name in schema.names if name not in pictures])
        if not pictures:
            return lists.from_table(Path(paths[0]), table, options)
        if options.path not in pictures and (options.path or len(pictures) > 1):
            raise InputError(f"{origin} has pictures in {' and '.join(pictures)}; add ::path= and one of those.")
        reader = ParquetReader(origin, paths, options.path or pictures[0])
    except pyarrow.ArrowException as error:
        raise InputError(f"{origin} is not whole Parquet data of one form ({error}); get it again.") from error
    source = columns.described(Source(str(origin), reader, range(reader.starts[-1])), table, reader.column, options)
    source = dataclasses.replace(source, first_number=options.first or 0)
    return (
        dataclasses.replace(source, splits=tuple(dict.fromkeys(splits)))
        if by_file and len(paths) == len(splits)
        else source
    )
