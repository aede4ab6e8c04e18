"""Running a network over a source: every image once, on all devices, in float32."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from upr import augment, console, distributed, runtime, trees
from upr.augment import FixedView
from upr.data import labels
from upr.data.features import FeatureCache
from upr.data.images import Frame
from upr.data.source import Source, prefetched, spans
from upr.models.network import Network
from upr.objectives import Output
from upr.pixels import Normalization, Pixels
from upr.scores import Head, Score

METHOD = "method"  # The name of the objective's own score.
OWN = "own"  # Of the score that `calibrate` put in its place, if it did.
type Errors = dict[int, str]  # Why images could not be read, by their position in the source.
_BATCHES_AT_ONCE = 4  # Each holds its activations in memory.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FittedScore:
    """A score, with what its `fit` returned."""

    score: Score = dataclasses.field(metadata={"static": True})
    fitted: Any = None


type FittedScores = Mapping[str, FittedScore]


@dataclasses.dataclass(frozen=True)
class Predictor:
    """All but the weights that it takes to go from pixels to a class and a score.

    Attributes:
        method_score: the objective's score, from all logits.
        frozen: the backbone never changes, so an image's features are computed once.
        has_score_output: the last output is the kernel head's score, and no logit.
        reusable: it has only upr's own code. Users' code may read a global that has changed since it was compiled.
    """

    network: Network
    num_classes: int
    frame: Frame
    normalization: Normalization
    method_score: Callable[[jax.Array], jax.Array]
    frozen: bool = False
    has_score_output: bool = False
    reusable: bool = True

    def output(self, variables: Any, images: Pixels, view: FixedView) -> Output:
        def crop(image: Pixels) -> jax.Array:
            size, fill = self.frame.side, self.normalization.mean_colour
            return augment.crop_and_resize(image, augment.fixed_crop(image, view, size=size), size=size, fill=fill)

        return self.of_images(variables, jax.vmap(crop)(images))

    def of_images(self, variables: Any, images: jax.Array) -> Output:
        """From [N, size, size, 3] in 0..1."""
        return self._apply(self.network, variables, self.normalization.apply(images))

    def head_output(self, variables: Any, features: Any) -> Output:
        return self._apply(self.network.clone(backbone=None), variables, features)

    def head(self, variables: Any) -> Head:
        count = self.num_classes if self.has_score_output else None
        return lambda features: self.head_output(variables, features).logits[:, :count]

    @staticmethod
    def _apply(network: Network, variables: Any, inputs: jax.Array) -> Any:
        # An accelerator would otherwise round the operands, and a score would depend on the machine.
        with jax.default_matmul_precision("highest"):
            return network.apply(variables, inputs)

    def known_classes(self, output: Output) -> Output:
        return output._replace(logits=output.logits[:, : self.num_classes])

    def probabilities_and_scores(
        self, variables: Any, output: Output, scores: FittedScores
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        known = self.known_classes(output)

        def values(each: FittedScore) -> jax.Array:
            options = {"head": self.head(variables)} if each.score.uses_head else {}
            return jnp.nan_to_num(each.score.score(each.fitted, known, **options))

        with jax.default_matmul_precision("highest"):
            others = {name: values(each) for name, each in scores.items()}
        return jax.nn.softmax(known.logits), {METHOD: self.method_score(output.logits), **others}


class Predictions(NamedTuple):
    """For each image, averaged over its views. Probabilities are over the k real classes."""

    ranking: Any  # [N, min(k, 5)]: the best classes, in order.
    probabilities: Any  # Theirs.
    scores: dict[str, Any]  # By name; higher means more likely of a known class.

    @classmethod
    def of(cls, probabilities: np.ndarray, scores: dict[str, Any]) -> Predictions:
        ranking = (-probabilities).argsort(axis=-1, stable=True)[:, :5]
        return cls(ranking, np.take_along_axis(probabilities, ranking, axis=-1), scores)

    @property
    def best(self) -> np.ndarray:
        return self.ranking[:, 0]

    @property
    def confidence(self) -> np.ndarray:
        return self.probabilities[:, 0]

    @property
    def score(self) -> np.ndarray:
        """The one that the threshold is on."""
        return self.scores[OWN if OWN in self.scores else METHOD]

    def error(self, labels: np.ndarray, *, top: int = 1) -> float:
        """In percent."""
        return 100 * float(np.sum(np.all(self.ranking[:, :top] != labels[:, None], axis=1))) / len(labels)


def _compile(predictor: Predictor, mesh: Mesh) -> tuple[Any, Any, Any]:
    whole, split = PartitionSpec(), PartitionSpec(distributed.AXIS)
    output = jax.shard_map(
        predictor.output, mesh=mesh, in_specs=(whole, split, whole), out_specs=split, check_vma=False
    )
    return runtime.jit(output), jax.jit(predictor.head_output), jax.jit(predictor.probabilities_and_scores)


_compile_once = functools.lru_cache(maxsize=8)(_compile)


class Forward:
    """A predictor with its weights, on this host's devices of `mesh`."""

    def __init__(self, predictor: Predictor, variables: Any, mesh: Mesh) -> None:
        self.predictor, self.mesh = predictor, distributed.make_mesh(mesh.local_devices)
        self.variables = distributed.replicate(distributed.local(variables), self.mesh)
        compiled = (_compile_once if predictor.reusable else _compile)(predictor, self.mesh)
        self._output, self._head_output, self._probabilities_and_scores = compiled
        description = repr((predictor.network.backbone, predictor.frame.side, predictor.normalization))
        self._cache = FeatureCache.of(description, self.variables) if predictor.frozen else None
        pixels_at_once = 2**17 if runtime.on_cpu() else 2**20
        self.batch_size = self.mesh.size * max(16, pixels_at_once // predictor.frame.side**2)

    def _padded(self, batch: Any, count: int) -> Any:
        """Only two batch shapes are compiled: a full one, and one image a device."""
        size = self.mesh.size if count <= self.mesh.size else self.batch_size
        return batch if count == size else trees.take(batch, np.arange(size) % count)

    def _of_view(self, images: Pixels, view: FixedView) -> Output:
        """It may have more rows than there are images."""

        def compute(images: Pixels) -> Output:
            return self._output(self.variables, self._padded(images, len(images.length)), view)

        if self._cache is None or view != FixedView() or images.canvas.shape[1] != self.predictor.frame.side:
            return compute(images)
        features = self._cache.features(images, lambda missing: compute(missing).features)
        return self._head_output(self.variables, self._padded(features, len(features)))

    def _map(
        self, compute: Callable[[list[Pixels]], Any], source: Source, zooms: Iterable[float], *, strict: bool = True
    ) -> Iterator[tuple[Any, Errors]]:
        """`compute` of each batch at each zoom. It runs on the reading threads: XLA gives a narrow layer one core."""
        frame = self.predictor.frame
        frames = [dataclasses.replace(frame, side=round(zoom * frame.side)) for zoom in zooms]
        batches, turns = spans(len(source), self.batch_size), threading.Semaphore(_BATCHES_AT_ONCE)

        def one(rows: np.ndarray) -> tuple[Any, Errors]:
            read = [(source.read(rows, frame), {}) if strict else source.try_read(rows, frame) for frame in frames]
            with turns:
                result = jax.device_get(compute([images for images, _ in read]))
            _, errors = read[0]
            return trees.take(result, slice(len(rows))), errors

        title = f"Scoring {source.spec}"
        with console.progress(total=len(source), desc=title, unit=" images", delay=3, leave=False) as bar:
            for rows, result in zip(batches, prefetched(one, batches), strict=True):
                yield result
                bar.update(len(rows))

    def scored(self, output: Output, scores: FittedScores) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The probabilities of the k classes, and the method's score beside `scores`."""
        return jax.device_get(self._probabilities_and_scores(self.variables, output, dict(scores)))

    def stream(
        self, source: Source, scores: FittedScores | None = None, *, test_views: int = 1, strict: bool = True
    ) -> Iterator[tuple[Predictions, Errors]]:
        """Batch by batch. Unless `strict`, unreadable images are listed, and their rows mean nothing."""
        by_zoom = augment.TEST_VIEWS[test_views]

        def average(zoomed: list[Pixels]) -> Predictions:
            outputs = (
                self._of_view(images, view)
                for images, views in zip(zoomed, by_zoom.values(), strict=True)
                for view in views
            )
            results = [self.scored(output, scores or {}) for output in outputs]
            return Predictions.of(*jax.tree.map(lambda *values: np.mean(values, axis=0), *results))

        return self._map(average, source, by_zoom, strict=strict)

    def predictions(self, source: Source, scores: FittedScores | None = None, *, test_views: int = 1) -> Predictions:
        return _over_hosts(source, lambda part: self.stream(part, scores, test_views=test_views))

    def error(self, source: Source) -> float:
        return self.predictions(source).error(labels.of(source))

    def outputs(self, source: Source) -> Output:
        """The features and the k classes' logits of the centre view."""

        def compute(zoomed: list[Pixels]) -> Output:
            return self.predictor.known_classes(jax.device_get(self._of_view(zoomed[0], FixedView())))

        return _over_hosts(source, lambda part: self._map(compute, part, [1]))


def _over_hosts(source: Source, stream: Callable[[Source], Iterator[tuple[Any, Errors]]]) -> Any:
    """Each host computes an equal part, and all get the whole."""
    hosts = jax.process_count()
    size = -(-len(source) // hosts)
    own = source.select((jax.process_index() * size + np.arange(size)) % len(source))
    by_host = distributed.gather(trees.concatenate(result for result, _ in stream(own)))
    return jax.tree.map(lambda field: field.reshape(-1, *field.shape[2:])[: len(source)], by_host)
