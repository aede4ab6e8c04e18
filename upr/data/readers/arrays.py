"""Pixels that need no decoding: arrays in memory, `.npz`, and memory-mapped `.npy` and `.bin`."""

import dataclasses
import math
import mmap
import tokenize
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from upr import files
from upr.data.decoding import MAX_PIXELS
from upr.data.source import Locate, Source
from upr.errors import InputError

MAX_NPZ_BYTES = 2**34
_MAX_UNNAMED_CLASSES = 100_000


@dataclasses.dataclass(frozen=True)
class ArrayReader:
    origin: str
    take: Callable[[np.ndarray], np.ndarray]

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        images = self.take(rows)
        if images.dtype != np.uint8 and images.size and not 0 <= images.min() <= images.max() <= 255:
            raise InputError(f"{self.origin} has pixels outside 0 to 255; scale them to that range, as uint8.")
        channels_first = images.ndim == 4 and images.shape[-1] > 4
        return (np.moveaxis(images, 1, -1) if channels_first else images).astype(np.uint8, copy=False)

    def name(self, row: int) -> str:
        return f"{self.origin}[{row}]"

    def stamp(self, rows: np.ndarray, locate: Locate) -> None:
        return None


def _check(origin: str, images: np.ndarray) -> None:
    shape = images.shape
    if images.dtype.kind not in "ui":
        raise InputError(f"{origin} holds {images.dtype} images, whose scale is ambiguous; give uint8, 0 to 255.")
    if not (len(shape) == 3 or (len(shape) == 4 and min(shape[1], shape[3]) <= 4)) or 0 in shape[1:]:
        raise InputError(f"{origin} holds an array of shape {shape}; give [N, H, W, 3], or [N, H, W] for grey.")
    if math.prod(sorted(shape[1:])[-2:]) > MAX_PIXELS:
        raise InputError(f"{origin} holds images of more than {MAX_PIXELS:,} pixels; shrink them.")


def from_arrays(
    origin: str, images: np.ndarray, labels: np.ndarray | None = None, class_names: np.ndarray | None = None
) -> Source:
    _check(origin, images)
    source = Source(origin, ArrayReader(origin, images.__getitem__), range(len(images)))
    return source if labels is None else _with_labels(source, labels, class_names)


def _with_labels(source: Source, labels: np.ndarray, class_names: np.ndarray | None) -> Source:
    if labels.shape not in ((len(source),), (len(source), 1)):
        raise InputError(f"{source.spec} has {len(source)} images but labels of shape {labels.shape}; give one each.")
    labels = labels.ravel()
    if labels.dtype.kind in "US":
        class_names, labels = np.unique(labels, return_inverse=True)
    if labels.dtype.kind not in "biuf" or not np.all(np.isfinite(labels) & (labels == np.floor(labels))):
        raise InputError(f"{source.spec} has labels that are not whole numbers; give class indices from 0.")
    if class_names is None:
        class_names = np.arange(min(int(labels.max(initial=0)) + 1, _MAX_UNNAMED_CLASSES))
    names = tuple(name.decode() if isinstance(name, bytes) else str(name) for name in class_names.ravel().tolist())
    # The range is checked where labels are used: those of a pool are ignored.
    return dataclasses.replace(source, labels=labels.astype(np.int64), class_names=names)


def _damaged(path: Path, error: Exception) -> InputError:
    return InputError(
        f"{path} is damaged or holds pickled objects, which are never loaded ({str(error).partition('. ')[0]}); "
        "save plain arrays with NumPy."
    )


def open_npz(path: Path) -> Source:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MAX_NPZ_BYTES:
                raise InputError(f"{path} unpacks to over the limit of 16 GiB; save its images as .npy, or as folders.")
            if "images" not in archive:
                raise InputError(f"{path} has the arrays {', '.join(archive)}; name them images, labels, class_names.")
            return from_arrays(str(path), archive["images"], archive.get("labels"), archive.get("class_names"))
    except InputError, PermissionError:
        raise
    except MemoryError as error:
        raise InputError(f"{path} does not fit in memory; save its images as .npy, or as folders.") from error
    except (ValueError, EOFError, OSError, RuntimeError, zipfile.BadZipFile, zlib.error, tokenize.TokenError) as error:
        raise _damaged(path, error) from error


def _mapped(path: Path, layout: np.ndarray, offset: int) -> Source:
    """The array that `layout` maps. Each read maps the file anew, so that memory does not grow with the pages seen."""
    shape, dtype, strides = layout.shape, layout.dtype, layout.strides

    def take(rows: np.ndarray) -> np.ndarray:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapping:
            if np.any(np.diff(rows) != 1):
                mapping.madvise(mmap.MADV_RANDOM)  # Reading ahead would fetch forty images for each one wanted.
            return np.ndarray(shape, dtype, mapping, offset, strides)[rows]

    _check(str(path), layout)
    return Source(str(path), ArrayReader(str(path), take), range(shape[0]))


def open_npy(path: Path) -> Source:
    try:
        layout = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError, tokenize.TokenError) as error:
        raise _damaged(path, error) from error
    return _mapped(path, layout, layout.offset)


def open_bin(path: Path) -> Source:
    """Tiny Images (32 pixels) or STL-10's `*_X.bin` (96): no header, and each image is column-major."""
    stl, size = path.name.endswith("_X.bin"), path.stat().st_size
    shape = (3, 96, 96) if stl else (3, 32, 32)
    if not size or size % math.prod(shape):
        raise InputError(
            f"{path} is not a whole number of {shape[1]}-pixel images; give Tiny Images or STL-10's *_X.bin."
        )
    if not stl and "tiny" not in path.name.lower() and size % (3 * 96 * 96) == 0:
        raise InputError(f"{path} could hold 32- or 96-pixel images; name it tiny_*.bin for 32, or *_X.bin for 96.")
    source = _mapped(path, np.memmap(path, np.uint8, "r").reshape(-1, *shape).transpose(0, 3, 2, 1), 0)
    labels, names = path.with_name(path.name.replace("_X.bin", "_y.bin")), path.with_name("class_names.txt")
    if not (stl and labels.exists()):
        return source
    class_names = np.array(files.read_text(names).split()) if names.exists() else None
    return _with_labels(source, np.fromfile(labels, np.uint8).astype(np.int32) - 1, class_names)
