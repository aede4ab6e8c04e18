"""Lists of image files: CSV with a path and a label column, or lines of `path label` as OpenOOD writes them."""

import csv
import io
import os
import re
from pathlib import Path

from upr import files
from upr.data.readers import folders
from upr.data.source import Source
from upr.errors import InputError

MAX_BYTES = 2**30
_PATH_HEADERS = {"path", "file", "filename", "filepath", "image", "imagepath"}
_LABEL_HEADERS = {"label", "class", "classname", "category"}
_PICTURE = r"\.(?:jpe?g|png|webp|tiff?|hei[cf]|avif|gif|bmp|p[pgb]m|jp2)"
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0+")

Entry = tuple[int, str, str]  # Line number, path and label.


def _column(cells: list[str], headers: set[str]) -> int | None:
    return next((i for i, cell in enumerate(cells) if re.sub(r"[\s_-]", "", cell.lower()) in headers), None)


def _table(path: Path, text: str, delimiter: str) -> list[Entry]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader if "".join(cells).strip()]
    except csv.Error as error:
        raise InputError(f"Line {reader.line_num} of {path} is not valid CSV ({error}); check its quotes.") from error
    for index, (line, cells) in enumerate(rows):  # Titles may stand above the header.
        if (at := _column(cells, _PATH_HEADERS)) is not None:
            label, body = _column(cells, _LABEL_HEADERS), [row for row in rows[index + 1 :] if row[1] != cells]
            break
        if re.search(_PICTURE + "$", cells[0], re.IGNORECASE):
            if any(cells[2:]):
                raise InputError(f"Line {line} of {path} has over two columns; add a header that names path and label.")
            at, label, body = 0, 1, rows[index:]
            break
    else:
        raise InputError(f"{path} names no image; give a header with the columns path and label.")
    return [
        (line, "".join(cells[at : at + 1]), "" if label is None else "".join(cells[label : label + 1]))
        for line, cells in body
    ]


def _lines(text: str) -> list[Entry]:
    """The path ends at a picture's extension, so that both it and the label may hold spaces."""
    pattern = re.compile(rf"(.*?{_PICTURE}|\S+)(?:\s+(.*))?", re.IGNORECASE)
    matches = ((number, pattern.fullmatch(line.strip())) for number, line in enumerate(text.splitlines(), 1))
    entries = [(number, match[1], match[2] or "") for number, match in matches if match and match[1][0] != "#"]
    return entries[1:] if entries and _column([entries[0][1]], _PATH_HEADERS) is not None else entries


def entries(path: Path) -> list[Entry]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of 1 GiB for a list; use class folders or tars.")
    text = files.read_text(path)
    # The delimiter is the one that stands beside the first picture's name.
    after = re.search(_PICTURE + r'"? *([,;\t|])', text, re.IGNORECASE)
    if path.suffix.lower() == ".txt" and not after:
        return _lines(text)
    return _table(path, text, after[1] if after else max(",;\t|", key=text.count))


def _root(path: Path, names: list[str]) -> Path:
    """Paths start at the list's folder, at OpenOOD's image folders beside `benchmark_imglist`, or here."""
    openood = [path.absolute().parents[:3][-1] / name for name in ("images_classic", "images_largescale")]
    for root in (path.parent, *openood, Path()):
        if any(os.path.isfile(root / name) for name in names[:100]):
            return root
    raise InputError(f"{path} lists {names[0]}, which is not there; give paths relative to the list's folder.")


def open_list(path: Path) -> Source:
    listed = entries(path)
    for line, name, _ in listed:
        if not name or "\0" in name:
            raise InputError(f"Line {line} of {path} has no usable path; fill it in or delete the line.")
    names = [name.replace("\\", "/") for _, name, _ in listed]
    root = _root(path, names) if names else path.parent
    # A spreadsheet may save the label 3 as 3.0. OpenOOD marks an unknown image with -1.
    labels = [match[1] if (match := _WHOLE_NUMBER.fullmatch(label)) else label for _, _, label in listed]
    classes = [None if label in ("", "-1") else label for label in labels]
    return folders.from_files(str(path), [os.path.join(root, name) for name in names], classes)
