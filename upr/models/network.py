"""A network is a backbone and a head. A backbone is any Flax module from images [N, H, W, 3] to features [N, D]."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from upr.errors import InputError
from upr.models import layers
from upr.objectives import Output

type Head = Callable[[jax.Array, int], jax.Array]  # (features, outputs) -> logits, by a layer that is named head.


def linear_head(features: jax.Array, outputs: int) -> jax.Array:
    return nn.Dense(outputs, kernel_init=layers.HE_NORMAL, name="head")(features)


def zero_head(features: jax.Array, outputs: int) -> jax.Array:
    """For a pretrained backbone, which a random head would disturb."""
    return nn.Dense(outputs, kernel_init=nn.initializers.zeros, name="head")(features)


def configured(module: nn.Module, **settings: Any) -> nn.Module:
    """A copy with those of the settings that the module has a field for."""
    fields = {field.name for field in dataclasses.fields(module)}
    return module.clone(**{name: value for name, value in settings.items() if name in fields})


class Network(nn.Module):
    """Without a backbone it is the head alone, and takes features.

    Attributes:
        outputs: the number of logits.
        dropout: whether half of the features are dropped in training.
        flat: whether the backbone's layers lie beside the head among the variables, or below the name backbone.
    """

    backbone: nn.Module | None
    outputs: int
    head: Head = linear_head
    dropout: bool = False
    flat: bool = False

    def setup(self) -> None:
        if self.backbone is not None and self.flat:
            nn.share_scope(self, self.backbone)

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool = False) -> Output:
        features = x if self.backbone is None else self.backbone(x, train=train)
        shape: Any = getattr(features, "shape", ())
        if len(shape) != 2 or shape[0] != len(x):
            raise InputError(
                f"{type(self.backbone).__name__} turned images {x.shape} into {shape or type(features).__name__}; "
                "its __call__(x, *, train) must map [N, H, W, 3] to features [N, D]."
            )
        features = features.astype(jnp.float32)
        kept = layers.dropout(self, features, "before_head") if self.dropout and train else features
        return Output(self.head(kept, self.outputs), features)

    @nn.nowrap
    def with_backbone(self, **settings: Any) -> Network:
        """`dtype` is the precision of its arithmetic, and `native` asks for XLA's own convolution on a CPU too."""
        return self.clone(backbone=self.backbone and configured(self.backbone, **settings))


@contextlib.contextmanager
def over_whole_batch(axis_name: str) -> Iterator[None]:
    """Within, on a device that holds a part of a batch, stock batch norm and dropout act as on the whole batch."""

    def intercept(call: Callable[..., Any], arguments: Any, keywords: Any, context: Any) -> Any:
        module = context.module
        if context.method_name == "__call__" and isinstance(module, nn.BatchNorm):
            object.__setattr__(module, "axis_name", axis_name)  # Modules are frozen, and this one is a bound copy.
        elif context.method_name == "__call__" and isinstance(module, nn.Dropout):
            return _dropout_of_part(module, call, axis_name, *arguments, **keywords)
        return call(*arguments, **keywords)

    with nn.intercept_methods(intercept):
        yield


def _dropout_of_part(
    module: nn.Dropout, call: Any, axis_name: str, inputs: jax.Array, deterministic: Any = None, rng: Any = None
) -> jax.Array:
    """Draws the mask of the whole batch, and keeps this device's rows."""
    if rng is None and module.has_rng(layers.SHARED_KEY):
        rng = module.make_rng(layers.SHARED_KEY)
    count = len(inputs)
    ones = jnp.ones((jax.lax.axis_size(axis_name) * count, *inputs.shape[1:]), inputs.dtype)
    mask = call(ones, deterministic, rng)
    return inputs * jax.lax.dynamic_slice_in_dim(mask, jax.lax.axis_index(axis_name) * count, count)
