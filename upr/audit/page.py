"""The audit as one self-contained HTML page."""

import base64
import html
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from upr import console

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; color: #1b1b1b }
.verdict { font-size: 1.15rem; background: #f1f4f8; border-left: 4px solid #35618f; padding: .8rem 1rem }
th, td { text-align: left; padding: .15rem 1.5rem .15rem 0; border-bottom: 1px solid #ddd }
table { border-collapse: collapse }
.sheet { display: flex; flex-wrap: wrap; gap: .6rem }
figure { margin: 0; font-size: .75rem; color: #555 }
img { width: 72px; height: 72px; object-fit: cover; margin-right: 2px }
h3 { margin: 1rem 0 .3rem; font-size: 1rem }
"""


class Tile(NamedTuple):
    """Images side by side, each with its name, over one caption."""

    images: Sequence[tuple[np.ndarray, str]]
    caption: str = ""


def _text(value: object) -> str:
    return html.escape(console.printable(str(value)))


def _image(pixels: np.ndarray, name: str) -> str:
    file, image = io.BytesIO(), Image.fromarray(pixels)
    image.thumbnail((144, 144))
    image.save(file, "PNG")
    data = base64.b64encode(file.getvalue()).decode()
    return f'<img title="{_text(name)}" alt="{_text(name)}" src="data:image/png;base64,{data}">'


def _sheet(tiles: Iterable[Tile]) -> str:
    def figure(tile: Tile) -> str:
        images = "".join(_image(*image) for image in tile.images)
        return f"<figure>{images}<figcaption>{_text(tile.caption)}</figcaption></figure>"

    return f'<div class="sheet">{"".join(map(figure, tiles))}</div>'


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    body = "".join(f"<tr>{''.join(f'<td>{_text(cell)}</td>' for cell in row)}</tr>" for row in rows)
    return f"<table><tr>{''.join(f'<th>{header}</th>' for header in headers)}</tr>{body}</table>"


def render(report: Mapping[str, Any], suspects: Mapping[str, Sequence[Tile]], copies: Sequence[Tile]) -> str:
    low, high = report["interval"]
    amount = "An unknown part" if report["in_class_share"] is None else f"An estimated {report['in_class_share']:.0%}"
    classes = (
        f"<h3>{_text(name)}: about {report['by_class'][name]:.1%} of the pool</h3>{_sheet(tiles)}"
        for name, tiles in suspects.items()
    )
    cues = ((cue, f"{auroc:.0f}") for cue, auroc in report["shortcuts"].items())
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Pool audit</title><style>{_STYLE}</style>
<h1>Pool audit</h1>
<p>{report["pool_images"]:,} images in <code>{_text(report["pool"])}</code>. Point at an image to see its name.</p>
<p class="verdict">{_text(report["verdict"])}</p>
<h2>Images of the task's own classes</h2>
<p>{amount} of the pool (95% interval: {low:.0%} to {high:.0%}), from
{report["held_out_images"]:,} held-out labeled images. Look-alikes count too.
Below are the likeliest suspects of a sample, under the class that a model gives them.</p>
{"".join(classes)}
<h2>Duplicates</h2>
<p>Pool images that copy a labeled or test image: {len(report["duplicates"]):,}. The pool's is on the left, and
audit.json lists them all.</p>
{_sheet(copies)}
<h2>Shortcuts</h2>
<p>How well one cue alone tells the pool from the labeled set: 50 is not at all, and 100 is perfectly.</p>
{_table(["Cue", "AUROC"], cues)}
</html>
"""
