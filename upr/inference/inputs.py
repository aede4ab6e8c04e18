"""Turning what a caller hands to `predict` into sources."""

import itertools
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from upr.data import opening
from upr.data.decoding import Unreadable, as_rgb
from upr.data.images import Frame
from upr.data.readers import arrays, folders
from upr.data.source import Source
from upr.errors import InputError

type Input = np.ndarray | Image.Image | str | os.PathLike[str]


class Failed(NamedTuple):
    name: str
    why: str


def _is_path(item: object) -> bool:
    return isinstance(item, str | os.PathLike)


def _from_array(name: str, item: object, frame: Frame) -> Source | Failed:
    if isinstance(item, Image.Image):
        try:
            item = as_rgb(item, white=frame.white, rules=frame.rules)
        except (Unreadable, OSError) as error:
            return Failed(name, str(error))
        return arrays.from_arrays(name, np.asarray(item)[None])
    images = np.asarray(item)
    single = images.ndim == 2 or (images.ndim == 3 and images.shape[-1] <= 4)  # No image is four pixels wide.
    if images.ndim == 3 and not single and len(images) in (3, 4):
        raise InputError(
            f"{name} has the shape {images.shape}, which could be one image with its channels first or {len(images)} "
            "grey ones; give [H, W, 3] for one, or [N, H, W, 1] for grey ones."
        )
    return arrays.from_arrays(name, images[None] if single else images)


def gather(images: Input | Iterable[Input], frame: Frame) -> Iterator[Source | Failed]:
    """Sources in the order given. Neighbouring picture files become one, so that they share batches."""
    alone = _is_path(images) or isinstance(images, Image.Image) or hasattr(images, "__array__")
    items: Iterable = [images] if alone else images  # type: ignore[assignment]
    groups = itertools.groupby(
        enumerate(items), lambda pair: _is_path(pair[1]) and opening.is_picture_file(os.fspath(pair[1]))
    )
    for are_files, group in groups:
        if are_files:
            yield folders.from_files("files", [os.fspath(item) for _, item in group])
            continue
        for index, item in group:
            if not _is_path(item):
                yield _from_array("images" if alone else f"images[{index}]", item, frame)
                continue
            try:
                yield opening.open_source(item)
            except (InputError, OSError) as error:
                yield Failed(os.fspath(item), str(error))


def readable(images: Input | Iterable[Input], frame: Frame) -> Iterator[Source]:
    """`gather`, for callers that have no row in which to report a failure."""
    for source in gather(images, frame):
        if isinstance(source, Failed):
            raise InputError(source.why)
        yield source
