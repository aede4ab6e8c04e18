"""Running a network over a source: every image once, on all devices, in float32."""

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from upr import console, losses, models, runtime
from upr import mesh as meshes
from upr.data import datasets, labels, views
from upr.data.images import Frame, Pixels
from upr.data.source import Source, prefetched, spans
from upr.training.run import Run

SCORES = ("method", "max_probability", "energy")
_BATCHES_AT_ONCE = 4  # Each holds its activations in memory.


class Outputs(NamedTuple):
    """For each image, averaged over its views. Probabilities are over the k real classes."""

    ranking: Any  # [N, min(k, 5)]: the best classes, in order.
    probabilities: Any  # Theirs.
    scores: Any  # [N, 3], as SCORES names them; higher means more likely known.

    @property
    def confidence(self) -> np.ndarray:
        return self.probabilities[:, 0]

    def correct(self, source: Source, *, top: int = 1) -> np.ndarray:
        return np.any(self.ranking[:, :top] == labels.of(source)[:, None], axis=1)

    def error(self, source: Source, *, top: int = 1) -> float:
        return 100 * float(np.sum(~self.correct(source, top=top))) / len(source)


def summarise(probabilities: Any, scores: Any) -> Outputs:
    ranking = (-probabilities).argsort(axis=-1, stable=True)[:, :5]
    return Outputs(ranking, np.take_along_axis(probabilities, ranking, axis=-1), scores)


def _join(parts: Iterable[Any]) -> Any:
    return jax.tree.map(lambda *fields: np.concatenate(fields), *parts)


class Scorer:
    """Compiled for one run. Methods take the variables, so that training can go on using it."""

    def __init__(self, run: Run, *, native: bool | None = None) -> None:
        self.run, self.frame = run, datasets.frame_of(run.config.data)
        network = models.build(run.config, len(run.class_names))
        # In bfloat16 an image's score would depend on the size of its batch.
        self.network = network.clone(dtype=jnp.float32, native=network.native if native is None else native)
        self.mesh = meshes.make(jax.local_devices())
        per_device = max(16, (2**17 if runtime.on_cpu() else 2**20) // self.frame.side**2)
        self.batch_size = self.mesh.size * per_device
        self._one_view, self._features = self._compile(self.one_view), self._compile(self._one_feature)
        self._of_features = jax.jit(self.one_view)

    def _compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        whole, split = PartitionSpec(), PartitionSpec(meshes.AXIS)
        specs = {"in_specs": (whole, split, whole), "out_specs": split}
        return runtime.jit(jax.shard_map(function, mesh=self.mesh, check_vma=False, **specs))  # type: ignore[call-overload]

    def _inputs(self, pixels: Pixels | jax.Array, view: views.View) -> jax.Array:
        side = self.frame.side
        if not isinstance(pixels, Pixels):
            return pixels
        return views.cut(pixels, views.fixed_crop(pixels, view, side), self.run.moments, side)

    def _one_feature(self, variables: Any, pixels: Pixels, view: views.View) -> Any:
        return self.network.apply(variables, self._inputs(pixels, view), head=False)

    def one_view(self, variables: Any, pixels: Pixels | jax.Array, view: views.View) -> tuple[jax.Array, jax.Array]:
        """Probabilities [N, k] and scores [N, 3] of images, or of their features."""
        logits: Any = self.network.apply(variables, self._inputs(pixels, view))
        classes = logits[:, : len(self.run.class_names)]
        scores = (
            models.prescription_of(self.run.config).score(logits),
            losses.max_probability(classes),
            losses.energy(classes),
        )
        return jax.nn.softmax(classes), jnp.stack(scores, axis=-1)

    def place(self, variables: Any) -> Any:
        """Replicated variables, as the other methods take them."""
        return meshes.replicate(meshes.local(variables), self.mesh)

    def _padded(self, batch: Any, count: int) -> Any:
        """Only two batch shapes are compiled: a full one, and one image a device."""
        size = self.mesh.size if count <= self.mesh.size else self.batch_size
        return batch if count == size else jax.tree.map(lambda field: field[np.arange(size) % count], batch)

    def _map(
        self, compute: Callable[[list[Pixels]], Any], source: Source, zooms: Iterable[float], *, strict: bool = True
    ) -> Iterator[tuple[Any, dict[int, str]]]:
        """`compute` of each batch at each zoom. It runs on the reading threads: XLA gives a narrow layer one core."""
        frames = [Frame(round(zoom * self.frame.side), self.frame.max_aspect) for zoom in zooms]
        parts, turns = spans(len(source), self.batch_size), threading.Semaphore(_BATCHES_AT_ONCE)

        def one(index: np.ndarray) -> tuple[Any, dict[int, str]]:
            read = [(source.read(index, frame), {}) if strict else source.try_read(index, frame) for frame in frames]
            with turns:
                result = compute([self._padded(pixels, len(index)) for pixels, _ in read])
                return jax.tree.map(lambda field: np.asarray(field)[: len(index)], result), read[0][1]

        with console.progress(
            total=len(source), desc=f"Scoring {source.spec}", unit=" images", delay=3, leave=False
        ) as bar:
            for index, result in zip(parts, prefetched(one, parts), strict=True):
                yield result
                bar.update(len(index))

    def stream(
        self, variables: Any, source: Source, *, test_views: int = 1, strict: bool = True
    ) -> Iterator[tuple[Outputs, dict[int, str]]]:
        """Batch by batch. Unless `strict`, unreadable images are listed by position; their outputs mean nothing."""
        by_zoom = views.TEST_VIEWS[test_views]

        def average(zoomed: list[Pixels]) -> Outputs:
            pairs = zip(zoomed, by_zoom.values(), strict=True)
            results = [
                jax.device_get(self._one_view(variables, pixels, view)) for pixels, group in pairs for view in group
            ]
            return summarise(*(np.mean(field, axis=0) for field in zip(*results, strict=True)))

        return self._map(average, source, by_zoom, strict=strict)

    def outputs(self, variables: Any, source: Source, *, test_views: int = 1) -> Outputs:
        if source.features is not None and test_views == 1:
            parts = (source.features[index] for index in spans(len(source), 8192))
            return _join(summarise(*jax.device_get(self._of_features(variables, part, views.View()))) for part in parts)
        return _shared(source, lambda part: _join(o for o, _ in self.stream(variables, part, test_views=test_views)))

    def features(self, variables: Any, source: Source) -> np.ndarray:
        """[N, D]: what the output layer gets from the centre view."""

        def compute(zoomed: list[Pixels]) -> jax.Array:
            return self._features(variables, zoomed[0], views.View())

        return _shared(source, lambda part: _join(features for features, _ in self._map(compute, part, [1])))


def _shared(source: Source, compute: Callable[[Source], Any]) -> Any:
    """Each host computes an equal part, and all get the whole."""
    hosts = jax.process_count()
    if hosts == 1:
        return compute(source)
    size = -(-len(source) // hosts)
    own = source.select((jax.process_index() * size + np.arange(size)) % len(source))
    return jax.tree.map(lambda field: np.concatenate(field)[: len(source)], meshes.gather(compute(own)))
