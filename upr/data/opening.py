"""From the text that names a source to its pictures. A new kind of source is a reader and a line here."""

import dataclasses
import importlib
import os
from pathlib import Path

from upr.data import joined, prepared, specs
from upr.data.readers import arrays, folders, layout, lists, tars, zips
from upr.data.source import Source
from upr.data.specs import Options
from upr.errors import InputError

_ARRAYS = {".npz": arrays.open_npz, ".npy": arrays.open_npy, ".bin": arrays.open_bin}
_LISTS = (".csv", ".tsv", ".txt", ".json", ".jsonl")


def _open_parquet(origin: Path, paths: list[str], options: Options) -> Source:
    from upr.data.readers import parquet  # A slow import, which other sources need not pay for.

    return parquet.open_parquet(origin, paths, options)


def _open_folder(folder: Path, options: Options) -> Source:
    if (folder / prepared.MANIFEST).exists():
        return prepared.open_prepared(folder)
    if options.split and (folder / options.split).is_dir():
        return _open_folder(folder / options.split, options._replace(split=None))
    for name in layout.METADATA if options.level is None else ():
        if (folder / name).is_file():
            listed = lists.open_list(folder / name, options)
            if listed.labels is not None or listed.doubt:
                return dataclasses.replace(listed, notes=(f"It is listed in {name}.", *listed.notes))
    paths = list(folders.walk(str(folder)))
    if not any(map(layout.is_picture, paths)):
        if found := [path for path in paths if path.endswith(".tar")]:
            return tars.open_tars(folder, found, options)
        if found := [path for path in paths if path.endswith(".parquet")]:
            return _open_parquet(folder, found, options)
    return folders.open_folder(folder, paths, options)


def _open_whole(place: str, options: Options) -> Source:
    scheme, _, rest = place.partition(":")
    is_scheme, suffix = place.startswith(specs.SCHEMES) and rest, Path(place).suffix.lower()
    if (is_scheme or suffix in _ARRAYS) and options != Options():
        raise InputError(f"{place} takes no options; leave out what follows ::.")
    if is_scheme:  # Some of these are slow imports, which other sources do not pay for.
        return getattr(importlib.import_module(f"upr.data.readers.{scheme}"), f"open_{scheme}")(rest)
    path = specs.existing(place)
    if path.is_dir():
        return _open_folder(path, options)
    if suffix in _ARRAYS:
        return _ARRAYS[suffix](path)
    if suffix in _LISTS:
        return lists.open_list(path, options)
    if suffix == ".zip":
        return zips.open_zip(path, options)
    if suffix in (".tar", ".parquet"):
        return (tars.open_tars if suffix == ".tar" else _open_parquet)(path, [str(path)], options)
    if not layout.is_picture(place):
        remedy = "unpack it first" if suffix in layout.ARCHIVES else "give pictures, or a list of them as CSV"
        raise InputError(f"upr does not read {suffix} files such as {place}; {remedy}.")
    return folders.from_files(place, [str(path)])


def is_picture_file(spec: str) -> bool:
    """Whether a source is one picture, as opposed to a folder, a list or an array of them."""
    return os.path.isfile(spec) and layout.is_picture(spec) and Path(spec).suffix.lower() not in _ARRAYS


def _row(end: str | None, count: int) -> int | None:
    """An end of a slice: absent, a number or a percentage."""
    if end is None:
        return None
    return round(count * int(end[:-1]) / 100) if end.endswith("%") else int(end)


def open_source(spec: str | os.PathLike[str]) -> Source:
    """Any source of docs/data.md, with any options and an `[a:b]` after it, or several with ` + ` between them."""
    spec = os.fspath(spec)
    if len(parts := specs.parts(spec)) > 1:
        return joined.join(*map(open_source, parts))
    match = specs.sliced(spec)
    source = whole = _open_whole(specs.place(spec), specs.options(spec))
    if match:
        source = whole.select(slice(_row(match[2], len(whole)), _row(match[3], len(whole))))
    if not len(source):
        remedy = f"the slice must fall within its {len(whole)}" if len(whole) else "check the path"
        raise InputError(f"{spec} holds no images; {remedy}.")
    return dataclasses.replace(source, spec=spec)
