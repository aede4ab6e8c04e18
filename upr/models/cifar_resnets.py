"""The two networks of out-of-distribution benchmarks on CIFAR. Layers have the names of their PyTorch originals."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from upr.models import resnet

_TORCH_DEFAULT = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


def head(features: jax.Array, outputs: int) -> jax.Array:
    return nn.Dense(outputs, kernel_init=_TORCH_DEFAULT, name="head")(features)


def dropout(key: jax.Array, rate: float, x: jax.Array) -> jax.Array:
    """With `rate` rounded to 256ths. A byte for each unit is a quarter of `nn.Dropout`'s random bits."""
    dropped = min(round(256 * rate), 255)
    draws = jax.random.bits(key, (-(-x.size // 4),), jnp.uint32).view(jnp.uint8)[: x.size].reshape(x.shape)
    return jnp.where(draws >= dropped, x * (256 / (256 - dropped)), 0)


class ResNet18(resnet.ResNet18):
    """OpenOOD's: the first layer is 3×3 and keeps the image's size."""

    pretrained = False
    kernel_init = staticmethod(_TORCH_DEFAULT)

    @nn.nowrap
    def stem(self, x: jax.Array, *, train: bool) -> jax.Array:
        return nn.relu(self.unit(x, self.channels(64), 3, 1, "conv1", "bn1", train=train))


class WideResNet(resnet.Residual):
    """Zagoruyko and Komodakis (2016), as Outlier Exposure has it. The defaults are WRN-40-2."""

    kernel_init = staticmethod(nn.initializers.variance_scaling(2.0, "fan_out", "normal"))

    blocks: int = 6  # In each of three stages, so the depth is 6 × blocks + 4.
    widen: int = 2
    drop_rate: float = 0.3

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool) -> jax.Array:
        def block(x: jax.Array, channels: int, stride: int, name: str) -> jax.Array:
            y = nn.relu(self.norm(x, f"{name}.bn1", train=train))
            if stride > 1 or x.shape[-1] != channels:
                x = self.padded_conv(y, channels, 1, stride, f"{name}.convShortcut")
            y = nn.relu(
                self.norm(self.padded_conv(y, channels, 3, stride, f"{name}.conv1"), f"{name}.bn2", train=train)
            )
            if train and self.drop_rate:
                y = self.over_channels(functools.partial(dropout, self.make_rng("dropout"), self.drop_rate), y)
            return x + self.padded_conv(y, channels, 3, 1, f"{name}.conv2")

        x = self.padded_conv(x, self.channels(16), 3, 1, "conv1")
        for stage in range(3):
            for index in range(self.blocks):
                stride = 2 if stage > 0 and index == 0 else 1
                x = block(x, self.channels(16 * self.widen * 2**stage), stride, f"block{stage + 1}.layer.{index}")
        return nn.relu(self.norm(x, "bn1", train=train)).mean(axis=(1, 2), dtype=jnp.float32)
