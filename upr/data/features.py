"""What a frozen backbone made of each image, kept between commands."""

import contextlib
import dataclasses
import hashlib
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from upr import cache
from upr.pixels import Pixels


@dataclasses.dataclass(frozen=True)
class FeatureCache:
    """One file for each backbone, in which an image is known by its pixels."""

    path: Path

    @classmethod
    def of(cls, description: str, variables: Any) -> FeatureCache:
        """`description` says all that decides the features, but for the weights and the pixels."""
        digest = hashlib.sha256(description.encode())
        for keys, leaf in jax.tree.leaves_with_path(variables):
            if keys[1].key != "head":
                digest.update(np.ascontiguousarray(leaf).view(np.uint8).data)
        return cls(cache.folder("features") / f"{digest.hexdigest()[:32]}.sqlite")

    @contextlib.contextmanager
    def _table(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with contextlib.closing(sqlite3.connect(self.path, timeout=600)) as connection, connection:
                connection.execute("CREATE TABLE IF NOT EXISTS features (image BLOB PRIMARY KEY, value BLOB)")
                yield connection
        except sqlite3.Error as error:
            raise OSError(f"Cannot use {self.path}, which is safe to delete ({error})") from error

    def features(self, images: Pixels, compute: Callable[[Pixels], Any]) -> np.ndarray:
        """float32 [N, D]. `compute` gets the images that are new, and may return more rows than that."""
        keys = []
        for row in range(len(images.length)):
            image = images.upright(row)
            keys.append(hashlib.sha256(repr(image.shape).encode() + image.tobytes()).digest())
        with self._table() as table:
            stored = [table.execute("SELECT value FROM features WHERE image = ?", [key]).fetchone() for key in keys]
        values = {key: found[0] for key, found in zip(keys, stored, strict=True) if found}
        missing = [row for row, key in enumerate(keys) if key not in values]
        if missing:
            computed = np.asarray(compute(images.take(np.array(missing))), "<f4")
            new = {keys[row]: value.tobytes() for row, value in zip(missing, computed, strict=False)}
            with self._table() as table:
                table.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", new.items())
            values |= new
        return np.stack([np.frombuffer(values[key], "<f4") for key in keys])
