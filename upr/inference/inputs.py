"""Turning what a caller hands to `predict` into sources."""

import itertools
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from upr.data import opening
from upr.data.readers import arrays, folders
from upr.data.source import Source
from upr.errors import InputError

Input = np.ndarray | str | os.PathLike[str]


class Failed(NamedTuple):
    name: str
    why: str


def _is_path(item: object) -> bool:
    return isinstance(item, str | os.PathLike)


def _from_array(name: str, item: object) -> Source:
    images = np.asarray(item)
    # [H, W, 3] is one image, and [N, H, W] several grey ones: no image is four pixels wide.
    single = images.ndim == 2 or (images.ndim == 3 and images.shape[-1] <= 4)
    return arrays.from_arrays(name, images[None] if single else images)


def gather(images: Input | Iterable[Input]) -> Iterator[Source | Failed]:
    """Sources in the order given. Neighbouring picture files become one, so that they share batches."""
    alone = _is_path(images) or hasattr(images, "__array__")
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
                yield _from_array("images" if alone else f"images[{index}]", item)
                continue
            try:
                yield opening.open_source(item)
            except (InputError, OSError) as error:
                yield Failed(os.fspath(item), str(error))
