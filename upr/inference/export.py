"""A model as one serialised `jax.export` function, from raw pixels to a label. docs/photos.md shows how to call it."""

import dataclasses
import json
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from upr.augment import FixedView
from upr.data.images import Frame
from upr.data.labels import NONE_OF_THE_ABOVE
from upr.forward import METHOD
from upr.inference.trained import TrainedRun
from upr.pixels import Pixels

FORMAT = 1


def _resampling(extent: Any, short: Any, frame: Frame) -> jax.Array:
    """[side, extent]: the weights by which `Frame.fit` and a centre crop resample one axis."""
    length, short = jnp.asarray(extent), jnp.asarray(short)
    size = jnp.minimum(jnp.round(length * frame.side / short), frame.length)
    kept = length if frame.squash else jnp.minimum(length, jnp.round(short * frame.length / frame.side))
    step = kept / size
    centres = (length - kept) // 2 + ((size - frame.side) // 2 + jnp.arange(frame.side) + 0.5) * step
    offset = (jnp.arange(extent) + 0.5 - centres[:, None]) / jnp.maximum(step, 1)
    x = jnp.abs(offset)
    cubic = jnp.where(x < 1, (1.5 * x - 2.5) * x * x + 1, jnp.where(x < 2, ((2.5 - 0.5 * x) * x - 4) * x + 2, 0))
    weights = jnp.where((short % frame.side == 0) & (not frame.squash), (offset > -0.5) & (offset <= 0.5), cubic)
    return weights / weights.sum(axis=1, keepdims=True)


def _fit(images: jax.Array, frame: Frame) -> Pixels:
    """What Pillow does outside an export: columns first, and rounding to bytes after each axis."""
    count, height, width, _ = images.shape
    short, x = jnp.minimum(jnp.asarray(height), jnp.asarray(width)), images.astype(jnp.float32)
    for extent, formula in ((width, "nhwc,xw->nhxc"), (height, "nhxc,yh->nyxc")):
        x = jnp.clip(
            jnp.floor(jnp.einsum(formula, x, _resampling(extent, short, frame), precision="highest") + 0.5), 0, 255
        )
    return Pixels(x.astype(jnp.uint8), jnp.full(count, frame.side), jnp.zeros(count, bool))


def serialize(trained: TrainedRun) -> bytes:
    names, threshold, predictor = trained.run.class_names, trained.threshold, trained.forward.predictor
    predictor = dataclasses.replace(predictor, network=predictor.network.with_backbone(native=True, dtype=jnp.float32))
    variables = jax.device_get(trained.forward.variables)
    about = {"format": FORMAT, "labels": [*names, NONE_OF_THE_ABOVE], "threshold": threshold and threshold.value}

    def classify(images: jax.Array) -> dict[str, jax.Array]:
        # Image by image, so that a backbone never meets a batch size that is symbolic.
        outputs = jax.vmap(lambda one: predictor.output(variables, _fit(one[None], predictor.frame), FixedView()))(
            images
        )
        output = jax.tree.map(lambda field: field[:, 0], outputs)
        probabilities, scores = predictor.probabilities_and_scores(output, {})
        best, score = probabilities.argmax(axis=-1), scores[METHOD]
        return {
            "label": jnp.where(threshold.keeps(score), best, len(names)) if threshold else best,
            "best_class": best,
            "confidence": probabilities.max(axis=-1),
            "score": score,
            "about": jnp.asarray(np.frombuffer(json.dumps(about).encode(), np.uint8)),
        }

    images = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, height, width, 3"), jnp.uint8)
    # Source locations would put this machine's paths into the file.
    limit = jax.config.values["jax_traceback_in_locations_limit"]
    jax.config.update("jax_traceback_in_locations_limit", 0)
    try:
        return bytes(jax.export.export(jax.jit(classify), platforms=("cpu", "cuda"))(images).serialize())
    finally:
        jax.config.update("jax_traceback_in_locations_limit", limit)
