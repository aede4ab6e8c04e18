"""`upr inspect`: the reading of a source, from its names and a sample of its pictures."""

import dataclasses

import numpy as np

from upr import pages
from upr.config import Data
from upr.data import datasets, labeled, opening
from upr.data.source import Source

_SHOWN_CLASSES, _SHOWN_IMAGES, _LEAST_OF_A_CLASS = 40, 64, 4


def _sheets(source: Source, data: Data) -> tuple[list[str], str]:
    """A line for each sampled picture that cannot be read, and the others' centre squares, by class."""
    groups = {"No class": source}
    if source.labels is not None:
        present = np.unique(source.labels)[:_SHOWN_CLASSES]
        names = [source.class_names[label] if 0 <= label < len(source.class_names) else "No class" for label in present]
        groups = {
            name: source.select(np.flatnonzero(source.labels == label))
            for name, label in zip(names, present, strict=True)
        }
    frame, lines, html = datasets.frame_of(data), [], ""
    square = dataclasses.replace(frame, max_aspect=1) if frame.max_aspect > 1 and not frame.squash else frame
    for name, members in groups.items():
        sample = members.sample(max(_LEAST_OF_A_CLASS, _SHOWN_IMAGES // len(groups)))
        pixels, errors = sample.try_read(np.arange(len(sample)), square)
        lines += [f"Cannot read {sample.name(row)}: {why}." for row, why in errors.items()]
        tiles = (
            pages.Tile([(pixels.upright(row), sample.name(row))]) for row in range(len(sample)) if row not in errors
        )
        html += f"<h3>{pages.text(name)} ({len(members):,})</h3>{pages.sheet(tiles)}"
    return lines, html


def inspect(data: Data) -> tuple[list[str], str]:
    """Lines to print, and a page. Labels are refused as training would refuse them, unless there are none."""
    data = labeled.with_splits(dataclasses.replace(data, validation="", test=""))
    whole = opening.open_source(data.train)
    if whole.labels is None and not whole.splits and not whole.doubt:
        sources = [whole]
    else:
        sources = [labeled.open_labeled(spec, data) for spec in (data.train, data.validation, data.test) if spec]
    data = dataclasses.replace(data, white=data.white or datasets.measure_white([each.sample(200) for each in sources]))
    lines, body = [], ""
    for source in sources:
        reading, (unreadable, sheets) = labeled.reading(source, most_classes=200), _sheets(source, data)
        lines += reading + unreadable
        body += f"<h2>{pages.text(reading[0])}</h2><p>{pages.text(' '.join(reading[1:] + unreadable))}</p>{sheets}"
    if data.white:
        lines.append(f"Pictures of more than 8 bits are scaled so that {data.white:g} is white.")
    return lines, pages.document("Contact sheet", body)
