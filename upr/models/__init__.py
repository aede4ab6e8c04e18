"""The networks, by name."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from upr import config, losses, mesh, runtime
from upr.errors import InputError
from upr.models import fastnet, paper, resnet
from upr.models.base import Network
from upr.models.convolution import Conv

NETWORKS: dict[str, type[Network]] = {
    "convnet21": paper.ConvNet21,
    "convnet17": paper.ConvNet17,
    "convnet9": paper.ConvNet9,
    "fastnet": fastnet.FastNet,
    "resnet18": resnet.ResNet18,
    "resnet50": resnet.ResNet50,
}


def check(settings: config.Config) -> None:
    model = settings.model
    config.choose("model.name", model.name, NETWORKS)
    network = NETWORKS[model.name]
    if settings.data.size < network.smallest_side:
        raise InputError(f"data.size is {settings.data.size}; {model.name} needs {network.smallest_side} or more.")
    if (model.frozen or model.weights) and not issubclass(network, resnet.ResNet):
        raise InputError(
            f"{model.name} has no pretrained weights; set model.frozen=false and leave model.weights empty."
        )


def definitions(settings: config.Config) -> tuple[Callable[..., Network], Callable[[float], losses.Prescription]]:
    """What a run's names stand for at present. Users' code may add to both tables."""
    try:
        return NETWORKS[settings.model.name], losses.PRESCRIPTIONS[settings.prescription.method]
    except KeyError as name:
        raise InputError(
            f"The run uses {name}, which this upr does not define; open it in Python, after the code that adds it."
        ) from None


def prescription_of(settings: config.Config) -> losses.Prescription:
    return definitions(settings)[1](settings.prescription.tau)


def build(settings: config.Config, classes: int) -> Network:
    """The network of a run with this many classes, for the present back end."""
    return definitions(settings)[0](
        outputs=classes + prescription_of(settings).extra_outputs,
        width=settings.model.width,
        dropout=settings.model.dropout,
        dtype=getattr(jnp, settings.train.precision),
        native=not runtime.on_cpu(),
        axis_name=mesh.AXIS,
    )


def operations(settings: config.Config) -> float:
    """The FLOPs of one image's forward pass: convolutions as if done directly, and linear layers but the last."""
    network, total = build(settings, 1).clone(native=True, axis_name=None), 0.0

    def count(call: Any, arguments: Any, keywords: Any, context: Any) -> Any:
        nonlocal total
        output, layer = call(*arguments, **keywords), context.module
        if isinstance(layer, Conv | nn.Dense) and context.method_name == "__call__" and layer.name != "head":
            total += 2 * output.size * arguments[0].shape[-1] * getattr(layer, "taps", 1) ** 2
        return output

    with nn.intercept_methods(count):
        jax.eval_shape(lambda: network.init(jax.random.key(0), jnp.zeros((1, *[settings.data.size] * 2, 3))))
    return total
