"""Recognising an image after resizing, recompression or mirroring, by the low frequencies of its brightness."""

import numpy as np

from upr.pixels import Pixels, as_index

LEAST_SIMILARITY = 0.85
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_FREQUENCIES, _BLOCK, _GROUPS = 12, 8192, 16


def of(pixels: Pixels) -> np.ndarray:
    """Unit vectors [N, 2, D]: the part that mirroring leaves alone, and the part that it negates.

    Each value is weighted by its frequency. Otherwise the first few would decide, and all horizons would look alike.
    """
    side = pixels.canvas.shape[1]
    count = min(_FREQUENCIES, side) // 2 * 2

    def cosines(extent: int) -> np.ndarray:
        angles = np.pi * np.arange(count)[:, None] * (np.arange(extent) + 0.5) / extent
        return np.cos(angles).astype(np.float32) / extent

    spectra = np.zeros((len(pixels.length), count, count), np.float32)
    for length in np.unique(pixels.length):
        rows = as_index(pixels.length == length)
        images = pixels.canvas[rows, :, :length].reshape(-1, side, 3 * length).astype(np.float32)
        spectra[rows] = cosines(side) @ (images @ np.kron(cosines(length).T, _LUMA[:, None]))
    spectra = np.where(pixels.tall[:, None, None], spectra.swapaxes(1, 2), spectra)
    spectra *= np.hypot(*np.indices((count, count), np.float32))
    spectra /= np.maximum(np.linalg.norm(spectra, axis=(1, 2), keepdims=True), 1.0)  # A blank image matches nothing.
    return np.stack([spectra[..., 0::2], spectra[..., 1::2]], axis=1).reshape(len(spectra), 2, count**2 // 2)


def similarities(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Cosines [queries, references]: of the image as it is or mirrored, whichever is higher."""
    even, odd = (queries[:, part] @ references[:, part].T for part in range(2))
    return np.add(even, np.abs(odd, out=odd), out=even)


def match(queries: np.ndarray, references: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each query its nearest reference, their similarity, and whether it is a copy of that reference.

    A copy is far nearer to its original than to the rest. Where all images look alike, it must be nearer still.
    """
    best, by_group = np.zeros(len(queries), int), np.zeros((len(queries), _GROUPS), np.float32)
    for start in range(0, len(references), _BLOCK):
        block = similarities(queries, references[start : start + _BLOCK])
        found = block.argmax(axis=1)
        best = np.where(block[np.arange(len(block)), found] > by_group.max(axis=1), start + found, best)
        edges = np.unique(np.arange(_GROUPS) * block.shape[1] // _GROUPS)
        by_group[:, : len(edges)] = np.maximum(by_group[:, : len(edges)], np.maximum.reduceat(block, edges, axis=1))
    by_group.sort(axis=1)
    similarity, to_the_rest = by_group[:, -1], 1 - by_group[:, -4]  # That is about the fourth nearest.
    allowed_fraction = np.maximum(0.1, 0.6 * to_the_rest)  # Set on planted copies in CIFAR, and on Fashion-MNIST.
    return best, similarity, (similarity >= LEAST_SIMILARITY) & (1 - similarity <= allowed_fraction * to_the_rest)
