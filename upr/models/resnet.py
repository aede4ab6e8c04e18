"""ResNet-18 and ResNet-50 (He et al., 2016), with timm's layer names so that its weights load as they are."""

import functools
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from upr.models.layers import ConvNet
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


class ResNet(ConvNet):
    """Batch norm keeps its pretrained statistics: the batches of fine-tuning are too small to estimate new ones."""

    blocks: ClassVar[tuple[int, ...]]
    bottleneck: ClassVar[bool]

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool) -> jax.Array:
        def unit(x: jax.Array, channels: int, kernel_size: int, stride: int, conv: str, norm: str) -> jax.Array:
            pad = kernel_size // 2
            x = self.conv(channels, kernel_size, stride=stride, padding=(pad, pad), name=conv)(x)
            return nn.BatchNorm(use_running_average=True, dtype=x.dtype, name=norm)(x)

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

        x = _stem_pool(nn.relu(unit(x, self.channels(64), 7, 2, "conv1", "bn1")))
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
