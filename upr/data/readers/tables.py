"""The cells of a list, whatever saved it: delimited text, lines of `path label`, JSON or JSON Lines."""

import csv
import io
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from upr import files
from upr.data.readers import layout
from upr.errors import InputError

MAX_BYTES = 2**30
_PICTURE = r"\.(?:jpe?g|jfif|jpe|png|webp|tiff?|hei[cf]|avif|gif|bmp|p[pgb]m|jp2)"
NUMBER = re.compile(r"-?\d+([.,]\d+)?")


class Table(NamedTuple):
    """Without a header, the columns are named 1, 2 and so on. `lines` has each row's place in the file."""

    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    has_header: bool = True

    def column(self, name: str) -> list[str]:
        index = self.header.index(name)
        return [row[index] if index < len(row) else "" for row in self.rows]


def is_file_name(cell: str) -> bool:
    return bool(re.search(r"\.[A-Za-z]\w{1,4}(\[\d+\])?$|^\w+:\S+\[\d+\]$", cell)) and layout.is_picture(cell)


def _words(line: str) -> list[str]:
    """The path ends at a picture's extension, so that it may hold spaces. So may a label, but numbers are columns."""
    match = re.fullmatch(rf"(.*?{_PICTURE}|\S+)(?:\s+(.*))?", line.strip(), re.IGNORECASE)
    if not match or match[1].startswith("#"):
        return []
    rest = (match[2] or "").split()
    are_columns = len(rest) > 1 and all(map(NUMBER.fullmatch, rest[-2:]))
    return [match[1], *(rest if are_columns else [match[2] or ""])]


def _delimited(path: Path, text: str) -> list[tuple[int, list[str]]]:
    """The delimiter is the one that is in the most lines."""
    lines = [line for line in re.sub(r'"[^"]*"', "x", text[: 2**20]).splitlines() if line.strip()]
    counts = {delimiter: sum(delimiter in line for line in lines) for delimiter in "\t;|,"}
    delimiter = max(counts, key=counts.__getitem__) if any(counts.values()) else "\t"
    if path.suffix.lower() == ".txt" and 2 * counts[delimiter] <= len(lines):
        return list(enumerate(map(_words, text.splitlines()), 1))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        return [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"Line {reader.line_num} of {path} is not valid CSV ({error}); check its quotes.") from error


def _from_text(path: Path, text: str) -> Table:
    """The rows begin with the first that names a file. The header is above it, and titles may stand above that."""
    found = [(line, cells) for line, cells in _delimited(path, text) if any(cells)]
    widths = [sum(map(bool, cells)) for _, cells in found]
    needed = min(2, max(widths, default=0))
    first = next((index for index, (_, cells) in enumerate(found) if any(map(is_file_name, cells))), len(found))
    above = [index for index in range(first) if widths[index] >= needed]
    if not above:
        width = max((len(cells) for _, cells in found[first:]), default=0)
        rows, header = found[first:], [str(number) for number in range(1, width + 1)]
    else:
        widest = max(widths[index] for index in above)
        start = next(index for index in above if widths[index] == widest) if first == len(found) else above[-1]
        header = found[start][1]
        rows = [row for row in found[start + 1 :] if row[1] != header]
    return Table(header, [cells for _, cells in rows], [line for line, _ in rows], bool(above))


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    """Label Studio nests the picture in `data`, and its choices in `annotations`."""
    if not (isinstance(record.get("data"), dict) and "annotations" in record):
        return record
    results = (result for annotation in record["annotations"] for result in annotation["result"])
    choices = {choice for result in results for choice in result["value"].get("choices", [])}
    return record["data"] | {"choice": sorted(choices)}


def cell_text(value: Any) -> str:
    """Several labels stay a list in brackets, which is refused later."""
    if isinstance(value, list) and len(value) < 2:
        return "".join(map(cell_text, value))
    return "" if value is None else json.dumps(value) if isinstance(value, list | dict) else str(value).strip()


def _from_json(path: Path, text: str) -> Table:
    try:
        is_lines = path.suffix.lower() == ".jsonl"
        found = [json.loads(line) for line in text.split("\n") if line.strip()] if is_lines else json.loads(text)
        records = [_flat(record) for record in found]
        header = list(dict.fromkeys(key for record in records for key in record))
    except (ValueError, TypeError, AttributeError, KeyError, RecursionError) as error:
        raise InputError(f"{path} is not a list of records ({error!r:.100}); give one for each picture.") from error
    rows = [[cell_text(record.get(key)) for key in header] for record in records]
    return Table(header, rows, list(range(1, len(rows) + 1)))


def read(path: Path, encoding: str | None = None) -> Table:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of 1 GiB for a list; use class folders or tars.")
    text = files.read_text(path, encoding)
    return _from_json(path, text) if path.suffix.lower() in (".json", ".jsonl") else _from_text(path, text)
