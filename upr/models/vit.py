"""One vision transformer (Dosovitskiy et al., 2021), in the forms of DINOv2 and of SigLIP's image tower."""

import functools
import math
import re
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from upr.models.pretrained import Pretrained, Tensors
from upr.pixels import Normalization

_HEAD_SIZE = 64
_layer_norm = functools.partial(nn.LayerNorm, epsilon=1e-6, use_fast_variance=False)


class ViT(nn.Module):
    """Its features are the class token's, or else those that a learned query pools from the patches.

    Attributes:
        dtype: what the operands of the linear layers are rounded to. Sums and everything else stay float32.
    """

    features: ClassVar[int]
    patch_size: ClassVar[int]
    is_dinov2: ClassVar[bool]  # With a class token, layer scales and the exact GELU.

    width: float = 1.0
    depth: int = 12
    dtype: DTypeLike = jnp.float32

    @nn.nowrap
    def _linear(self, x: jax.Array, features: int, name: str) -> jax.Array:
        product = functools.partial(jax.lax.dot_general, preferred_element_type=jnp.float32)
        rows = nn.Dense(features, dtype=self.dtype, dot_general=product, name=name)(x.reshape(-1, x.shape[-1]))
        return rows.reshape(*x.shape[:-1], features)

    @nn.nowrap
    def _attention(self, queries: jax.Array, x: jax.Array, name: str) -> jax.Array:
        def heads(x: jax.Array, part: str) -> jax.Array:
            projected = self._linear(x, x.shape[-1], f"{name}.{part}")
            return projected.reshape(*x.shape[:2], -1, min(_HEAD_SIZE, x.shape[-1])).swapaxes(1, 2)

        query, key, value = heads(queries, "query"), heads(x, "key"), heads(x, "value")
        logits = (query / math.sqrt(query.shape[-1])) @ key.mT
        weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(axis=-1, keepdims=True)))
        mixed = weights @ value / weights.sum(axis=-1, keepdims=True)  # Fewer divisions than in a softmax.
        return self._linear(mixed.swapaxes(1, 2).reshape(queries.shape), x.shape[-1], f"{name}.out")

    @nn.nowrap
    def _mlp(self, x: jax.Array, name: str) -> jax.Array:
        hidden = self._linear(_layer_norm(name=f"{name}.norm2")(x), 4 * x.shape[-1], f"{name}.mlp.fc1")
        if self.is_dinov2:
            hidden = hidden * (0.5 + 0.5 * jax.lax.erf(hidden / math.sqrt(2)))
        else:
            hidden = nn.gelu(hidden, approximate=True)
        return self._linear(hidden, x.shape[-1], f"{name}.mlp.fc2")

    @nn.nowrap
    def _scaled(self, x: jax.Array, name: str) -> jax.Array:
        return x * self.param(name, nn.initializers.ones, x.shape[-1:]) if self.is_dinov2 else x

    @nn.nowrap
    def _token(self, name: str, like: jax.Array) -> jax.Array:
        count, _, features = like.shape
        return jnp.broadcast_to(self.param(name, nn.initializers.zeros, (1, 1, features)), (count, 1, features))

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool) -> jax.Array:
        size, grid = self.patch_size, x.shape[1] // self.patch_size
        patches = x[:, : grid * size, : grid * size].reshape(-1, grid, size, grid, size, 3).swapaxes(2, 3)
        x = self._linear(patches.reshape(-1, grid**2, 3 * size**2), round(self.features * self.width), "patches")
        if self.is_dinov2:
            x = jnp.concatenate([self._token("cls_token", x), x], axis=1)
        x += self.param("positions", nn.initializers.normal(0.02), x.shape[1:])

        for index in range(self.depth):
            name = f"block{index}"
            tokens = queries = _layer_norm(name=f"{name}.norm1")(x)
            if self.is_dinov2 and index == self.depth - 1:  # Nothing reads the last block's patches.
                x, queries = x[:, :1], queries[:, :1]
            x += self._scaled(self._attention(queries, tokens, name), f"{name}.scale1")
            x += self._scaled(self._mlp(x, name), f"{name}.scale2")
        x = _layer_norm(name="norm")(x)
        if not self.is_dinov2:
            x = self._attention(self._token("pool.probe", x), x, "pool")
            x += self._mlp(x, "pool")
        return x[:, 0]


class DinoV2Small(ViT):
    features = 384
    patch_size = 14
    is_dinov2 = True


class DinoV2Base(DinoV2Small):
    features = 768


class SigLipBase(ViT):
    features = 768
    patch_size = 16
    is_dinov2 = False


# From the names of Hugging Face's transformers to ours.
_NAMES = {
    r"^vision_model\.": "",
    r"^embeddings\.cls_token": "cls_token",
    r"^embeddings\.patch_embedding(s\.projection)?": "patches",
    r"^embeddings\.position_embedding(s|\.weight)": "positions",
    r"^encoder\.layers?\.": "block",
    r"^(post_)?layernorm": "norm",
    r"^head\.layernorm": "pool.norm2",
    r"^head\.": "pool.",
    r"(attention\.attention|self_attn)\.q\w+": "query",
    r"(attention\.attention|self_attn)\.k\w+": "key",
    r"(attention\.attention|self_attn)\.v\w+": "value",
    r"attention\.output\.dense|(self_attn|attention)\.out_proj": "out",
    r"layer_norm": "norm",
    r"layer_(scale\d)\.lambda1": r"\1",
}


def _bicubic(before: int, after: int) -> np.ndarray:
    """[after, before]: PyTorch's bicubic resampling, by which the reference fits its positions to an image."""
    centres = (np.arange(after) + 0.5) * before / after - 0.5
    neighbours = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    x = np.abs(neighbours - centres[:, None])
    weights = np.where(x <= 1, (1.25 * x - 2.25) * x * x + 1, ((3.75 - 0.75 * x) * x - 6) * x + 3)
    return np.einsum("an,anb->ab", weights, np.eye(before)[np.clip(neighbours, 0, before - 1)])


def _convert(published: Tensors, shapes: Any) -> Tensors:
    tensors = {}
    for name, value in published.items():
        for pattern, replacement in _NAMES.items():
            name = re.sub(pattern, replacement, name)
        if name.startswith("pool.attention.in_proj_"):
            for part, third in zip(("query", "key", "value"), np.split(value, 3), strict=True):
                tensors[f"pool.{part}.{name.rpartition('_')[2]}"] = third
        elif name == "patches.weight":
            tensors[name] = np.moveaxis(value, 1, -1).reshape(len(value), -1)
        elif name == "positions":
            value = value.reshape(-1, value.shape[-1])
            before, after = math.isqrt(len(value)), math.isqrt(shapes["params"]["positions"].shape[0])
            of_tokens, grid = np.split(value, [len(value) - before**2])
            matrix = _bicubic(before, after)
            grid = np.einsum("ya,xb,abd->yxd", matrix, matrix, grid.reshape(before, before, -1), optimize=True)
            tensors[name] = np.concatenate([of_tokens, grid.reshape(after**2, -1)])
        else:
            tensors[name] = value
    return tensors


_dinov2 = functools.partial(Pretrained, unused=("embeddings.mask_token",), convert=_convert)
DINOV2_SMALL = _dinov2("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056")
DINOV2_BASE = _dinov2("facebook/dinov2-base", "f9e44c814b77203eaa57a6bdbbd535f21ede1415")
SIGLIP_BASE = Pretrained(
    "google/siglip-base-patch16-224",
    "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    Normalization((127.5,) * 3, (127.5,) * 3),
    unused=("text_model.", "logit_"),
    convert=_convert,
)
