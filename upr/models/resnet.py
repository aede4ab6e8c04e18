"""ResNet-18 and ResNet-50 (He et al., 2016), with timm's layer names so that its weights load as they are."""

import functools
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from upr.models.layers import HE_NORMAL, ConvNet
from upr.models.pretrained import Pretrained

_UNUSED = ("fc.", "num_batches_tracked")
RESNET18 = Pretrained("timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf", unused=_UNUSED)
RESNET50 = Pretrained("timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef", unused=_UNUSED)


def _stem_pool(x: jax.Array) -> jax.Array:
    """A 3×3 max-pool with stride 2, for x ≥ 0. As slices it is far quicker on the CPU than `reduce_window`."""
    _, height, width, _ = x.shape
    x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    windows = (x[:, i : i + height : 2, j : j + width : 2] for i in range(3) for j in range(3))
    return functools.reduce(jnp.maximum, windows)


class Residual(ConvNet):
    """The layers that residual networks share."""

    kernel_init: ClassVar[nn.initializers.Initializer] = staticmethod(HE_NORMAL)

    @nn.nowrap
    def padded_conv(self, x: jax.Array, channels: int, kernel_size: int, stride: int, name: str) -> jax.Array:
        padding = (kernel_size // 2,) * 2
        return self.conv(
            channels, kernel_size, stride=stride, padding=padding, kernel_init=self.kernel_init, name=name
        )(x)

    @nn.nowrap
    def norm(self, x: jax.Array, name: str, *, train: bool) -> jax.Array:
        norm = nn.BatchNorm(use_running_average=not train, momentum=0.9, dtype=x.dtype, name=name)
        return self.over_channels(norm, x) if train else norm(x)


class ResNet(Residual):
    """If `pretrained`, batch norm keeps its statistics: fine-tuning's batches are too small to estimate new ones."""

    blocks: ClassVar[tuple[int, ...]]
    bottleneck: ClassVar[bool]
    pretrained: ClassVar[bool] = True

    @nn.nowrap
    def unit(
        self, x: jax.Array, channels: int, kernel_size: int, stride: int, conv: str, norm: str, *, train: bool
    ) -> jax.Array:
        return self.norm(
            self.padded_conv(x, channels, kernel_size, stride, conv), norm, train=train and not self.pretrained
        )

    @nn.nowrap
    def stem(self, x: jax.Array, *, train: bool) -> jax.Array:
        return _stem_pool(nn.relu(self.unit(x, self.channels(64), 7, 2, "conv1", "bn1", train=train)))

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool) -> jax.Array:
        unit = functools.partial(self.unit, train=train)

        def block(x: jax.Array, inner: int, stride: int, name: str) -> jax.Array:
            if self.bottleneck:
                units = [(inner, 1, 1), (inner, 3, stride), (4 * inner, 1, 1)]
            else:
                units = [(inner, 3, stride), (inner, 3, 1)]
            y = x
            for index, shape in enumerate(units, 1):
                y = unit(nn.relu(y) if index > 1 else y, *shape, f"{name}.conv{index}", f"{name}.bn{index}")
            if stride > 1 or x.shape != y.shape:
                x = unit(x, y.shape[-1], 1, stride, f"{name}.downsample.0", f"{name}.downsample.1")
            return nn.relu(x + y)

        x = self.stem(x, train=train)
        for stage, count in enumerate(self.blocks):
            for index in range(count):
                stride = 2 if stage > 0 and index == 0 else 1
                x = block(x, self.channels(64 * 2**stage), stride, f"layer{stage + 1}.{index}")
        return x.mean(axis=(1, 2), dtype=jnp.float32)


class ResNet18(ResNet):
    blocks = (2, 2, 2, 2)
    bottleneck = False


class ResNet50(ResNet):
    blocks = (3, 4, 6, 3)
    bottleneck = True
