"""Self-contained HTML pages of pictures. Whatever a user named stays text."""

import base64
import html
import io
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from upr import console

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 66rem; margin: 2rem auto; padding: 0 1rem; color: #1b1b1b }
.verdict { font-size: 1.15rem; background: #f1f4f8; border-left: 4px solid #35618f; padding: .8rem 1rem }
th, td { text-align: left; padding: .15rem 1.5rem .15rem 0; border-bottom: 1px solid #ddd }
table { border-collapse: collapse }
nav a { margin-right: 1rem; color: #35618f; display: inline-block }
.sheet { display: flex; flex-wrap: wrap; gap: .6rem }
figure { margin: 0; font-size: .75rem; color: #555; overflow-wrap: anywhere }
figcaption { width: 0; min-width: 100% }
img { width: 120px; height: 120px; object-fit: contain; background: #f1f4f8; margin-right: 2px }
h3 { margin: 1rem 0 .3rem; font-size: 1rem }
"""
THUMBNAIL = 160
_LARGEST_LOSSLESS = 64


class Tile(NamedTuple):
    """Images side by side, each with its name, over one caption."""

    images: Sequence[tuple[np.ndarray, str]]
    caption: str = ""


def text(value: object) -> str:
    return html.escape(console.printable(str(value)))


def encoded(pixels: np.ndarray) -> tuple[str, bytes]:
    """A media type, and a picture of that type."""
    kind, file = "png" if max(pixels.shape) <= _LARGEST_LOSSLESS else "jpeg", io.BytesIO()
    Image.fromarray(pixels).save(file, kind, quality=85)
    return f"image/{kind}", file.getvalue()


def _image(pixels: np.ndarray, name: str) -> str:
    image = Image.fromarray(pixels)
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    kind, content = encoded(np.asarray(image))
    return (
        f'<img title="{text(name)}" alt="{text(name)}" src="data:{kind};base64,{base64.b64encode(content).decode()}">'
    )


def sheet(tiles: Iterable[Tile]) -> str:
    def figure(tile: Tile) -> str:
        images = "".join(_image(*image) for image in tile.images)
        return f"<figure>{images}<figcaption>{text(tile.caption)}</figcaption></figure>"

    return f'<div class="sheet">{"".join(map(figure, tiles))}</div>'


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    body = "".join(f"<tr>{''.join(f'<td>{text(cell)}</td>' for cell in row)}</tr>" for row in rows)
    return f"<table><tr>{''.join(f'<th>{header}</th>' for header in headers)}</tr>{body}</table>"


def document(title: str, body: str) -> str:
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title><style>{_STYLE}</style>
<h1>{title}</h1>
{body}
</html>
"""
