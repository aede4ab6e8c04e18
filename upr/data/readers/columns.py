"""Which columns of a table hold the picture, the label and the split."""

import dataclasses
import re
from collections.abc import Sequence

from upr.data.readers import layout, tables
from upr.data.readers.tables import Table
from upr.data.source import Source
from upr.data.specs import Options
from upr.errors import InputError

# In the order of preference, and without case, spaces, dashes or underscores.
_PATHS = ("path", "filepath", "imagepath", "filename", "file", "image", "img", "imagename", "imageid", "id")
_LABELS = ("labels", "class", "classname", "classid", "category", "target", "species", "choice")
_SPLITS = ("split", "set", "subset", "partition", "usage", "isvalid")
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0+")  # A spreadsheet may save the label 3 as 3.0.
_IS_VALID = {"true": "valid", "1": "valid", "false": "train", "0": "train"}


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())


def _named(table: Table, names: Sequence[str]) -> list[str]:
    return [column for name in names for column in table.header if _plain(column) == name]


def _chosen(spec: str, table: Table, name: str) -> str:
    if name not in table.header:
        raise InputError(f"{spec} has no column {name}; choose one of {', '.join(table.header)}.")
    return name


def path_column(spec: str, table: Table, options: Options) -> str:
    if options.path:
        return _chosen(spec, table, options.path)
    first = table.rows[0] if table.rows else []
    with_files = [name for name, cell in zip(table.header, first, strict=False) if tables.is_file_name(cell)]
    named = [name for name in _named(table, _PATHS) if name in with_files or not with_files]
    if named or len(with_files) == 1 or (with_files and not table.has_header):
        return (named or with_files)[0]
    remedy = f"add ::path= and one of {', '.join(table.header)}" if table.header else "give a path and a label a line"
    raise InputError(f"{spec} has no column that is clearly the pictures'; {remedy}.")


def _one_hot(table: Table, others: Sequence[str]) -> tuple[list[str], str]:
    """The classes, or else why there are none."""
    marks = zip(*(table.column(name) for name in others), strict=True)
    marked = [[name for name, cell in zip(others, row, strict=True) if cell.startswith("1")] for row in marks]
    for line, names in zip(table.lines, marked, strict=True):
        if len(names) > 1:
            return [], f"line {line} marks {' and '.join(names)} in its one-hot columns; give each picture one label"
    return ["".join(names) for names in marked], ""


def _labels(spec: str, table: Table, others: Sequence[str], options: Options) -> tuple[list[str], str, str]:
    """Each row's label and where they are from; or else none, and why."""
    named = _named(table, ["label"]) or _named(table, _LABELS)
    if options.label:
        named = [_chosen(spec, table, options.label)]
    elif not table.has_header:
        worded = [name for name in others if not all(map(tables.NUMBER.fullmatch, filter(None, table.column(name))))]
        named = list(others) if len(others) == 1 else worded
    if len(named) == 1:
        return table.column(named[0]), f"labels from the column {named[0]}", ""
    binary = [name for name in others if set(table.column(name)) <= {"0", "1", "0.0", "1.0"}]
    if table.has_header and not named and len(binary) > 1:
        classes, why_not = _one_hot(table, binary)
        return classes, f"labels from the one-hot columns {', '.join(binary)}", why_not
    remedy = f"give one label for each picture, or add ::label= and one of {', '.join(others)}"
    return [], "no labels", f"it is not clear which column has the labels; {remedy}" if others else ""


def described(source: Source, table: Table, pictures: str, options: Options) -> Source:
    """`source`, which has a row for each of the table's, with the table's labels and splits."""
    split_columns = [name for name in _named(table, _SPLITS) if name != options.label]
    splits = table.column(split_columns[0]) if split_columns else []
    if split_columns and _plain(split_columns[0]) == "isvalid":
        splits = [_IS_VALID.get(cell.lower(), cell) for cell in splits]
    others = [name for name in table.header if name not in (pictures, *split_columns) and any(table.column(name))]
    labels, origin, doubt = _labels(source.spec, table, others, options)
    labels = [match[1] if (match := _WHOLE_NUMBER.fullmatch(label)) else label for label in labels]
    if several := next((label for label in labels if re.fullmatch(r"[\[{].*,.*[\]}]|\d+([ ;|,]+\d+)+", label)), None):
        doubt = f"{several} is several labels; give one for each picture"
    # OpenOOD marks an unknown image with -1.
    source = layout.with_classes(source, [None if label in ("", "-1") else label for label in labels])
    notes = (*source.notes, f"Pictures from the column {pictures}, and {origin}.")
    source = dataclasses.replace(source, notes=notes, doubt=doubt, first_number=options.first)
    if not splits and options.split is not None:
        raise InputError(f"{source.spec} has no column named split; add one, or leave out ::split.")
    if splits and (options.split is not None or len(set(splits)) > 1):
        source = layout.in_split(source, splits, options)
        if options.split is not None and source.labels is not None:  # Other splits may have other classes.
            source = layout.with_classes(source, [source.class_names[i] if i >= 0 else None for i in source.labels])
    return source
