"""ResNet-18 and ResNet-50 (He et al., 2016), with timm's layer names so that its weights load as they are."""

import functools
from pathlib import Path
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from upr.errors import InputError
from upr.models.base import Network

IMAGENET_MEAN = (0.485 * 255, 0.456 * 255, 0.406 * 255)
IMAGENET_DEVIATION = (0.229 * 255, 0.224 * 255, 0.225 * 255)
_TIMM_NAMES = {"kernel": "weight", "scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}


def _stem_pool(x: jax.Array) -> jax.Array:
    """A 3×3 max-pool with stride 2, for x ≥ 0. As slices it is far quicker on the CPU than `reduce_window`."""
    height, width = x.shape[:2]
    x = jnp.pad(x, ((1, 1), (1, 1), (0, 0), (0, 0)))
    return functools.reduce(jnp.maximum, (x[i : i + height : 2, j : j + width : 2] for i in range(3) for j in range(3)))


class ResNet(Network):
    """Batch norm keeps its pretrained statistics: the batches of fine-tuning are too small to estimate new ones."""

    optimizer = "adam"
    hub_name: ClassVar[str]
    blocks: ClassVar[tuple[int, ...]]
    bottleneck: ClassVar[bool]

    def features(self, x: jax.Array, *, train: bool) -> jax.Array:
        def unit(x: jax.Array, channels: int, taps: int, stride: int, conv: str, norm: str) -> jax.Array:
            x = self.conv(channels, taps, stride=stride, padding=(taps // 2, taps // 2), name=conv)(x)
            return nn.BatchNorm(use_running_average=True, dtype=x.dtype, name=norm)(x)

        x = _stem_pool(nn.relu(unit(x, self.channels(64), 7, 2, "conv1", "bn1")))
        for stage, count in enumerate(self.blocks):
            inner = self.channels(64 << stage)
            for block in range(count):
                name, stride, y = f"layer{stage + 1}.{block}", 2 if stage and not block else 1, x
                basic = [(inner, 3, stride), (inner, 3, 1)]
                units = [(inner, 1, 1), (inner, 3, stride), (4 * inner, 1, 1)] if self.bottleneck else basic
                for index, shape in enumerate(units, 1):
                    y = unit(nn.relu(y) if index > 1 else y, *shape, f"{name}.conv{index}", f"{name}.bn{index}")
                if stride > 1 or x.shape != y.shape:
                    x = unit(x, y.shape[-1], 1, stride, f"{name}.downsample.0", f"{name}.downsample.1")
                x = nn.relu(x + y)
        return x.mean(axis=(0, 1), dtype=jnp.float32)

    def output_layer(self, x: jax.Array) -> jax.Array:
        return nn.Dense(self.outputs, kernel_init=nn.initializers.zeros, name="head")(x)


class ResNet18(ResNet):
    hub_name, blocks, bottleneck = "timm/resnet18.a1_in1k", (2, 2, 2, 2), False


class ResNet50(ResNet):
    hub_name, blocks, bottleneck = "timm/resnet50.a1_in1k", (3, 4, 6, 3), True


def weights_file(place: str) -> Path:
    path = Path(place).expanduser()
    if path.exists():
        return path / "model.safetensors" if path.is_dir() else path
    if not place.startswith("timm/"):
        raise InputError(f"There is no file or folder {place}; set model.weights to a folder with model.safetensors.")
    import huggingface_hub

    try:
        found = huggingface_hub.try_to_load_from_cache(place, "model.safetensors")
        return Path(found if isinstance(found, str) else huggingface_hub.hf_hub_download(place, "model.safetensors"))
    except Exception as error:  # Each HTTP library has its own kinds.
        raise InputError(
            f"Cannot download {place} from huggingface.co ({type(error).__name__}); get its model.safetensors some "
            "other way and set --config.model.weights to that folder."
        ) from error


def pretrained(shapes: Any, place: str) -> Any:
    """Variables of the given shapes from a timm checkpoint: a hub name, a folder or a file. The head starts at zero."""
    import safetensors.numpy

    path = weights_file(place)
    try:
        tensors = safetensors.numpy.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is not a safetensors file ({error}); download it again.") from error

    def load(keys: tuple[Any, ...], wanted: jax.ShapeDtypeStruct) -> np.ndarray:
        _, layer, kind = keys
        if layer == "head":
            return np.zeros(wanted.shape, np.float32)
        name = f"{layer}.{_TIMM_NAMES[kind]}"
        value = tensors.get(name, np.zeros(0))
        value = value.transpose(2, 3, 1, 0) if value.ndim == 4 else value
        if value.shape != wanted.shape:
            raise InputError(f"{path} has no {name} that fits; give the weights of model.name at its model.width.")
        return np.ascontiguousarray(value, np.float32)

    return traverse_util.path_aware_map(load, shapes)
