"""The paper's three networks, from its layer tables. No batch norm; He-normal weights and zero biases."""

from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax

from upr.models import layers


class Stage(NamedTuple):
    """`repeats` convolutions with ReLU, then a 2×2 max-pool."""

    repeats: int
    channels: int
    kernel_size: int = 3
    pool: bool = True


class PaperNet(layers.ConvNet):
    """Stages, then hidden linear layers. Dropout comes before the last of them, as it does before the head."""

    stages: ClassVar[tuple[Stage, ...]]
    hidden: ClassVar[tuple[int, ...]]
    padded: ClassVar[bool] = True

    dropout: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool) -> jax.Array:
        for stage in self.stages:
            pad = stage.kernel_size // 2 if self.padded else 0
            for repeat in range(stage.repeats):
                channels = self.channels(stage.channels)
                x = self.conv(channels, stage.kernel_size, padding=(pad, pad), use_bias=True)(x)
                # Pooling commutes with ReLU, and leaves it a quarter of the work.
                x = nn.relu(self.max_pool(x) if stage.pool and repeat == stage.repeats - 1 else x)
        x = x.reshape(len(x), -1)
        for index, units in enumerate(self.hidden):
            if self.dropout and train and index == len(self.hidden) - 1:
                x = layers.dropout(self, x, "before_hidden")
            x = nn.relu(nn.Dense(self.channels(units), dtype=x.dtype, kernel_init=layers.HE_NORMAL)(x))
        return x


class ConvNet21(PaperNet):
    """Table 1, for 32-pixel images."""

    stages = (Stage(3, 256), Stage(4, 512), Stage(4, 1024), Stage(4, 1024), Stage(4, 2048))
    hidden = (2048,)


class ConvNet17(PaperNet):
    """Table 2, for 64-pixel images."""

    stages = (Stage(3, 128), Stage(3, 256), Stage(3, 512), Stage(3, 1024), Stage(3, 2048))
    hidden = (4096,)


class ConvNet9(PaperNet):
    """Section 5's network, for 32-pixel images."""

    stages = (Stage(1, 1024, kernel_size=5), Stage(1, 1024, kernel_size=5, pool=False), Stage(4, 1024))
    hidden = (2048, 2048)
    padded = False
