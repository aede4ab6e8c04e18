"""Predictions as pictures: a page by label, and a folder for each label."""

import collections
import itertools
import os
import shutil
import urllib.parse
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from upr import files, pages
from upr.data.images import Frame
from upr.data.labels import NONE_OF_THE_ABOVE
from upr.inference.classifier import Located, Prediction

_MOST_SHOWN, _LEAST_SURE, _MOST_IN_ALL = 300, 24, 4000


def _tile(row: Located, frame: Frame) -> pages.Tile:
    found = row.prediction
    image = row.source.read(np.array([row.position]), frame.for_people(pages.THUMBNAIL)).upright(0)
    guess = (
        f"nearest {found.best_class}" if found.label == NONE_OF_THE_ABOVE else f"{found.label}, {found.confidence:.0%}"
    )
    return pages.Tile([(image, found.path)], f"{guess} · {os.path.basename(found.path)}")


def page(rows: Sequence[Located], unreadable: Sequence[Prediction], frame: Frame) -> str:
    """The least sure come first. A long section is cut, so that the page stays light."""
    by_label = collections.defaultdict(list)
    for row in sorted(rows, key=lambda row: row.prediction.confidence or 0):
        by_label[row.prediction.label].append(row)
    rejected = sorted(by_label.pop(NONE_OF_THE_ABOVE, []), key=lambda row: -(row.prediction.score or 0))
    kept = sorted(itertools.chain(*by_label.values()), key=lambda row: row.prediction.confidence or 0)
    sections = [("None of the above", rejected), ("Least sure", kept[:_LEAST_SURE]), *sorted(by_label.items())]
    sections = [(title, members) for title, members in sections if members]
    most = min(_MOST_SHOWN, max(3, _MOST_IN_ALL // max(1, len(sections))))

    links, parts = [], []
    for index, (title, members) in enumerate(sections):
        heading = f"{pages.text(title)} ({len(members):,})"
        cut = f"<p>These are the {most} most doubtful.</p>" if len(members) > most else ""
        links.append(f'<a href="#section{index}">{heading}</a>')
        parts.append(
            f'<h2 id="section{index}">{heading}</h2>{cut}{pages.sheet(_tile(row, frame) for row in members[:most])}'
        )
    if unreadable:
        listed = ((each.path, each.error) for each in unreadable)
        parts.append(f"<h2>Unreadable ({len(unreadable):,})</h2>{pages.table(['File', 'Why'], listed)}")
    return pages.document("Predictions", f"<nav>{''.join(links)}</nav>{''.join(parts)}")


def _folder_name(label: str) -> str:
    """A class may be named `../up` or `a/b`."""
    escaped = (urllib.parse.quote(c, safe="") if c in "/\\%" or not c.isprintable() else c for c in label)
    name = "".join(escaped)
    return "%2E" + name[1:] if name.startswith(".") else name or "%"


def sort_into(folder: Path, rows: Iterable[Located], frame: Frame, *, link: bool) -> None:
    """No file is replaced: a name that is taken gets a number. An image that is no file is saved at the run's size."""
    for row in rows:
        origin, place = Path(row.prediction.path), folder / _folder_name(row.prediction.label)
        name = Path(origin.name if origin.is_file() else f"{origin.name}.png")
        names = itertools.chain([name], (name.with_stem(f"{name.stem}-{number}") for number in itertools.count(2)))
        target = next(place / each for each in names if not os.path.lexists(place / each))
        place.mkdir(parents=True, exist_ok=True)
        if link and origin.is_file():
            target.symlink_to(origin.resolve())
            continue
        with files.replacing(target) as temporary:
            if origin.is_file():
                shutil.copy2(origin, temporary)
            else:
                Image.fromarray(row.source.read(np.array([row.position]), frame).upright(0)).save(temporary)
