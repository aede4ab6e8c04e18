"""Lists of image files, and where the files are."""

import collections
import dataclasses
import os
import unicodedata
import urllib.parse
from collections.abc import Sequence
from pathlib import Path

from upr.data.readers import columns, folders, layout, tables
from upr.data.readers.tables import Table
from upr.data.source import Source
from upr.data.specs import Options
from upr.errors import InputError

_TRIED = 100


def _parts(name: str) -> list[str]:
    return unicodedata.normalize("NFC", name).split("/")


def _searched(path: Path, folder: Path, names: Sequence[str]) -> list[str]:
    """Each name's one file below `folder`: the one whose path ends most like it, with or without an extension."""
    by_name = collections.defaultdict(list)
    for file in filter(layout.is_picture, folders.walk(str(folder))):
        last = _parts(file)[-1]
        for key in {last, os.path.splitext(last)[0]}:
            by_name[key].append(file)

    def alike(name: str, file: str) -> int:
        return len(layout.shared_start([_parts(name)[-2::-1], _parts(file)[-2::-1]]))

    candidates = [{file: alike(name, file) for file in by_name.get(_parts(name)[-1], ())} for name in names]
    if not any(candidates):
        raise InputError(f"{path} lists {names[0]}, which is not in {folder}; add ::images= and the pictures' folder.")
    # A namesake in another folder must not stand in for a picture that is missing.
    depth, found = max(max(each.values(), default=0) for each in candidates), []
    for name, each in zip(names, candidates, strict=True):
        files = [file for file, count in each.items() if count >= min(depth, name.count("/"))]
        if len(files) > 1:
            raise InputError(
                f"{path} lists {name}, which could be {files[0]} or {files[1]}; add ::images= and its folder."
            )
        found.append(files[0] if files else os.path.join(folder, name))
    return found


def _as_stored(path: str) -> str:
    """A list may have an accent as one character where the file's name has two, or the other way round."""
    forms = (unicodedata.normalize(form, path) for form in ("NFC", "NFD"))
    return path if path.isascii() or os.path.exists(path) else next(filter(os.path.exists, forms), path)


def _located(path: Path, names: Sequence[str], options: Options) -> list[str]:
    if options.images:
        folder = path.parent / os.path.expanduser(options.images)
        if not folder.is_dir():
            raise InputError(f"There is no folder {folder}; give ::images= as it is seen from the list's folder.")
        roots = [folder]
    else:  # OpenOOD keeps its pictures beside `benchmark_imglist`.
        openood = [path.absolute().parents[:3][-1] / name for name in ("images_classic", "images_largescale")]
        roots = [path.parent, *openood, Path()]
    for root in roots:
        if any(os.path.isfile(_as_stored(os.path.join(root, name))) for name in names[:_TRIED]):
            return [_as_stored(os.path.join(root, name)) for name in names]
    return _searched(path, roots[0], names)


def from_table(path: Path, table: Table, options: Options) -> Source:
    column = columns.path_column(str(path), table, options)
    names = []
    for line, name in zip(table.lines, table.column(column), strict=True):
        if not name or "\0" in name:
            raise InputError(f"Line {line} of {path} has no usable path; fill it in or delete the line.")
        _, is_query, local = name.partition("/local-files/?d=")  # As Label Studio serves a folder.
        names.append((urllib.parse.unquote(local) if is_query else name).replace("\\", "/"))
    source = folders.from_files(str(path), _located(path, names, options) if names else [])
    if names:
        source = dataclasses.replace(source, notes=(f"The first picture is {source.name(0)}.",))
    return columns.described(source, table, column, options)


def open_list(path: Path, options: Options) -> Source:
    return from_table(path, tables.read(path, options.encoding), options)
