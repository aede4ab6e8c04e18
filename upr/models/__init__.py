"""The networks, by name."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from upr.models import cifar_resnets, fastnet, network, paper, resnet, vit
from upr.models.pretrained import Pretrained


@dataclasses.dataclass(frozen=True)
class Architecture:
    """A backbone, and what goes with it.

    Attributes:
        backbone: a Flax module's class. It gets `model.options` as keywords.
        shipped: whether it takes `model.width` and `model.dropout`, and its layers lie beside the head.
        optimizer, backbone_lr_scale: defaults, which a config can override.
        rounds_safely: whether it may also predict in `train.precision`, since an image's batch does not matter then.
        fixed: layers that no optimiser changes.
        init_from_data: changes new parameters in place, given some normalised training images.
    """

    backbone: Callable[..., nn.Module]
    head: network.Head = network.linear_head
    min_size: int = 1
    shipped: bool = False
    optimizer: str = "sgd"
    backbone_lr_scale: float = 1.0
    rounds_safely: bool = False
    fixed: tuple[str, ...] = ()
    pretrained: Pretrained | None = None
    init_from_data: Callable[[Any, np.ndarray], None] | None = None


def _from_scratch(backbone: type[nn.Module]) -> Architecture:
    return Architecture(backbone, min_size=32, shipped=True)


def _pretrained(backbone: type[nn.Module], weights: Pretrained, **settings: Any) -> Architecture:
    return Architecture(backbone, network.zero_head, 32, shipped=True, optimizer="adam", pretrained=weights, **settings)


ARCHITECTURES: dict[str, Architecture] = {
    "convnet21": _from_scratch(paper.ConvNet21),
    "convnet17": _from_scratch(paper.ConvNet17),
    "convnet9": _from_scratch(paper.ConvNet9),
    "fastnet": Architecture(
        fastnet.FastNet,
        fastnet.head,
        min_size=9,
        shipped=True,
        optimizer="muon",
        fixed=("whiten",),
        init_from_data=fastnet.whiten,
    ),
    "wrn40_2": Architecture(cifar_resnets.WideResNet, cifar_resnets.head, shipped=True),
    "resnet18_cifar": Architecture(cifar_resnets.ResNet18, cifar_resnets.head, shipped=True),
    "resnet18": _pretrained(resnet.ResNet18, resnet.RESNET18, backbone_lr_scale=1 / 30),
    "resnet50": _pretrained(resnet.ResNet50, resnet.RESNET50, backbone_lr_scale=1 / 30),
    "dinov2_small": _pretrained(vit.DinoV2Small, vit.DINOV2_SMALL, backbone_lr_scale=1 / 300, rounds_safely=True),
    "dinov2_base": _pretrained(vit.DinoV2Base, vit.DINOV2_BASE, backbone_lr_scale=1 / 300, rounds_safely=True),
    "siglip_base": _pretrained(vit.SigLipBase, vit.SIGLIP_BASE, backbone_lr_scale=1 / 300, rounds_safely=True),
}


def _operations(program: core.Jaxpr) -> float:
    total = 0.0
    for equation in program.eqns:
        settings = equation.params
        shapes = [getattr(variable.aval, "shape", ()) for variable in (*equation.invars, *equation.outvars)]
        if equation.primitive.name == "conv_general_dilated":
            _, kernel, output = shapes
            total += 2 * math.prod(output) * math.prod(kernel) / kernel[settings["dimension_numbers"].rhs_spec[0]]
        elif equation.primitive.name == "dot_general":
            left, _, output = shapes
            (summed, _), _ = settings["dimension_numbers"]
            total += 2 * math.prod(output) * math.prod(left[axis] for axis in summed)
        total += settings.get("length", 1) * sum(map(_operations, core.jaxprs_in_params(settings)))
    return total


def operations(backbone: nn.Module, size: int) -> float:
    """The FLOPs of one image in the backbone's products, with convolutions as if done directly."""
    backbone, image = network.configured(backbone, native=True), jnp.zeros((1, size, size, 3))
    variables = jax.eval_shape(lambda: backbone.init(jax.random.key(0), image, train=False))
    return _operations(jax.make_jaxpr(lambda variables: backbone.apply(variables, image, train=False))(variables).jaxpr)
