"""What all plots share. Matplotlib is used without pyplot, so no window or global state is involved."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from upr import files
from upr.errors import InputError


def check_format(path: Path) -> None:
    from matplotlib.backend_bases import FigureCanvasBase

    if path.suffix and path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"{path} is not the name of a picture; give a .png, .pdf or .svg file.")


@contextlib.contextmanager
def drawing(
    path: Path,
    rows: int = 1,
    columns: int = 1,
    *,
    panel: tuple[float, float] = (4.6, 3.4),
    title: str = "",
    **options: Any,
) -> Iterator[Any]:
    """A grid of axes that is saved to `path` afterwards. Text is never read as a formula."""
    import matplotlib
    import matplotlib.figure

    style = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # Class names come in any script.
        figure = matplotlib.figure.Figure((columns * panel[0], rows * panel[1]), dpi=110, layout="constrained")
        yield figure.subplots(rows, columns, squeeze=False, **options)
        with files.replacing(path) as temporary:
            has_metadata = title and path.suffix.lower() in (".png", ".pdf", ".svg")
            figure.savefig(
                temporary, format=path.suffix[1:] or "png", metadata={"Title": title} if has_metadata else None
            )
