"""Zip archives, read in place. Members are never extracted, so none can escape a folder."""

import dataclasses
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from upr.data.readers import folders, layout
from upr.data.readers.tars import MAX_MEMBER_BYTES
from upr.data.source import Locate, Source
from upr.data.specs import Options
from upr.errors import InputError

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


@dataclasses.dataclass(frozen=True)
class ZipReader:
    path: str
    archive: zipfile.ZipFile
    members: Sequence[zipfile.ZipInfo]

    def fetch(self, rows: np.ndarray) -> list[bytes]:
        try:
            return [self.archive.read(self.members[row]) for row in rows]
        except _DAMAGE as error:
            raise InputError(
                f"{self.path} is damaged or encrypted ({error}); unpack it, and give the folder."
            ) from error

    def name(self, row: int) -> str:
        return f"{self.path}/{self.members[row].filename}"

    def stamp(self, rows: np.ndarray, locate: Locate) -> str:
        return folders.stamp_of([self.path], rows, locate)


def open_zip(path: Path, options: Options) -> Source:
    try:
        archive = zipfile.ZipFile(path)
    except _DAMAGE as error:
        raise InputError(f"{path} is not a whole zip archive ({error}); get it again.") from error
    visible = (each for each in archive.infolist() if not any(map(layout.is_hidden, each.filename.split("/"))))
    members = sorted((each for each in visible if not each.is_dir()), key=lambda each: each.filename.split("/"))
    for member in members:
        if member.file_size > MAX_MEMBER_BYTES and layout.is_picture(member.filename):
            raise InputError(f"{member.filename} in {path} is over the limit of 1 GiB for a picture; take it out.")
    names = layout.without_wrapper([member.filename for member in members])
    source = layout.by_folders(
        Source(str(path), ZipReader(str(path), archive, members), range(len(names))), names, options
    )
    if listed := next((name for name in names if name.rpartition("/")[2] in layout.METADATA), None):
        return dataclasses.replace(source, doubt=f"its labels are in {listed}; unpack it, and give the folder")
    return source
