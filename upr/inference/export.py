"""A model as one file, from raw pixels to a label: ONNX, or `jax.export`. docs/export.md shows how to call each."""

import dataclasses
import json
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from upr.data.images import Frame
from upr.data.labels import NONE_OF_THE_ABOVE
from upr.forward import METHOD, OWN
from upr.inference.trained import TrainedRun

FORMAT = 1
_OPSET, _IR_VERSION = 18, 8  # onnxruntime reads these from release 1.14 on.


def _resampling(extent: Any, short: jax.Array, frame: Frame) -> jax.Array:
    """[side, extent]: the weights by which `Frame.fit` and a centre crop resample one axis."""
    length = jnp.asarray(extent).astype(jnp.float32)
    size = jnp.minimum(jnp.round(length * frame.side / short), frame.length)
    kept = length if frame.squash else jnp.minimum(length, jnp.round(short * frame.length / frame.side))
    step = kept / size
    centres = (
        jnp.floor((length - kept) / 2) + (jnp.floor((size - frame.side) / 2) + jnp.arange(frame.side) + 0.5) * step
    )
    offset = (jnp.arange(extent) + 0.5 - centres[:, None]) / jnp.maximum(step, 1)
    x = jnp.abs(offset)
    weights = jnp.where(x < 1, (1.5 * x - 2.5) * x * x + 1, jnp.where(x < 2, ((2.5 - 0.5 * x) * x - 4) * x + 2, 0))
    if not frame.squash:
        is_whole_factor = jnp.round(short / frame.side) * frame.side == short
        weights = jnp.where(is_whole_factor, (offset > -0.5) & (offset <= 0.5), weights)
    return weights / weights.sum(axis=1, keepdims=True)


def _fit(image: jax.Array, frame: Frame) -> jax.Array:
    """[side, side, 3] in 0..1, as Pillow makes it outside an export: columns first, and bytes after each axis."""
    height, width, _ = image.shape
    short = jnp.minimum(jnp.asarray(height), jnp.asarray(width)).astype(jnp.float32)
    x = image.astype(jnp.float32).transpose(2, 0, 1)
    for extent in (width, height):
        resampled = jnp.matmul(x, _resampling(extent, short, frame).T, precision="highest")
        x = jnp.clip(jnp.floor(resampled + 0.5), 0, 255).swapaxes(1, 2)
    return x.transpose(1, 2, 0) / 255


def _classifier(trained: TrainedRun) -> Callable[[jax.Array], dict[str, jax.Array]]:
    """Of one uint8 image [H, W, 3], so that a backbone never meets a batch size that is symbolic."""
    threshold, predictor = trained.threshold, trained.forward.predictor
    predictor = dataclasses.replace(predictor, network=predictor.network.with_backbone(native=True, dtype=jnp.float32))
    variables, own_score = jax.device_get((trained.forward.variables, trained.own_score))

    def classify(image: jax.Array) -> dict[str, jax.Array]:
        output = predictor.of_images(variables, _fit(image, predictor.frame)[None])
        probabilities, scores = predictor.probabilities_and_scores(variables, output, own_score)
        best, score = probabilities[0].argmax(), scores[OWN if own_score else METHOD][0]
        label = jnp.where(threshold.keeps(score), best, predictor.num_classes) if threshold else best
        return {"label": label, "best_class": best, "confidence": probabilities[0].max(), "score": score}

    return classify


def _about(trained: TrainedRun) -> dict[str, Any]:
    labels, threshold = [*trained.run.class_names, NONE_OF_THE_ABOVE], trained.threshold
    about = {"format": FORMAT, "labels": labels, "threshold": threshold and threshold.value, "size": trained.data.size}
    return about | {"score": threshold.score if threshold else METHOD}


def as_jax(trained: TrainedRun) -> bytes:
    classify, about = jax.vmap(_classifier(trained)), np.frombuffer(json.dumps(_about(trained)).encode(), np.uint8)
    function = jax.jit(lambda images: classify(images) | {"about": jnp.asarray(about)})
    images = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, height, width, 3"), jnp.uint8)
    # Source locations would put this machine's paths into the file.
    limit = jax.config.values["jax_traceback_in_locations_limit"]
    jax.config.update("jax_traceback_in_locations_limit", 0)
    try:
        return bytes(jax.export.export(function, platforms=("cpu", "cuda"))(images).serialize())
    finally:
        jax.config.update("jax_traceback_in_locations_limit", limit)


def as_onnx(trained: TrainedRun) -> bytes:
    """The graph of one image, in a `Scan` over the batch."""
    from onnx import helper

    from upr.inference.onnx_graph import Graph

    def declared(name: str, dtype: Any, shape: list[Any]) -> Any:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)

    image = jax.ShapeDtypeStruct(jax.export.symbolic_shape("height, width, 3"), jnp.uint8)
    program, results = jax.make_jaxpr(_classifier(trained), return_shape=True)(image)
    graph = Graph()
    graph.sizes = {
        name: graph.op("Shape", "image", start=axis, end=axis + 1) for axis, name in enumerate(("height", "width"))
    }
    values = dict(zip(sorted(results), graph.call(program.jaxpr, program.consts, ["image"]), strict=True))
    types = {"label": np.int64, "best_class": np.int64, "confidence": np.float32, "score": np.float32}
    each = [declared(graph.cast(values[name], dtype), dtype, []) for name, dtype in types.items()]
    body = helper.make_graph(
        graph.nodes, "one image", [declared("image", np.uint8, ["H", "W", 3])], each, graph.constants
    )
    whole = helper.make_graph(
        [helper.make_node("Scan", ["images"], list(types), body=body, num_scan_inputs=1)],
        "upr",
        [declared("images", np.uint8, ["N", "H", "W", 3])],
        [declared(name, dtype, ["N"]) for name, dtype in types.items()],
    )
    opsets, about = [helper.make_opsetid("", _OPSET)], _about(trained)
    model = helper.make_model(whole, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="upr")
    model.doc_string = json.dumps(about)
    helper.set_model_props(model, {name: json.dumps(value) for name, value in about.items()})
    return model.SerializeToString()
