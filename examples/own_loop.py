"""upr's composer and losses in a plain Flax training loop."""

from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from flax.training.train_state import TrainState
from sklearn.datasets import load_digits

from upr import losses
from upr.augment import View
from upr.composer import Composer, Pools, Position
from upr.pixels import Normalization

digits = load_digits()
images = (digits.images[..., None].repeat(3, axis=-1) * 255 / 16).astype(np.uint8)
known = digits.target < 5
test = np.arange(len(images)) % 4 == 0

pools = Pools.from_arrays(images[known & ~test], digits.target[known & ~test], images[~known & ~test], p=0.2)
normalization = Normalization(mean=(78.0,) * 3, std=(96.0,) * 3)
composer = Composer(64, num_classes=5, size=8, normalization=normalization, views=(("main", View(scale=1.1)),))

model = nn.Sequential([lambda x: x.reshape(len(x), -1), nn.Dense(128), nn.relu, nn.Dense(5 + 1)])
params = model.init(jax.random.key(0), images[:1] / 255)
state = TrainState.create(apply_fn=model.apply, params=params, tx=optax.adam(0.003))


@jax.jit
def train_step(state: TrainState, pools: Pools, position: Position) -> tuple[TrainState, Position]:
    batch, position = composer.next_batch(pools, position)

    def loss_fn(params: Any) -> jax.Array:
        return losses.dustbin(state.apply_fn(params, batch.inputs["main"]), batch.labels).mean()

    return state.apply_gradients(grads=jax.grad(loss_fn)(state.params)), position


position = Position()
for _ in range(500):
    state, position = train_step(state, pools, position)

answers = state.apply_fn(state.params, normalization.apply(images[test] / 255)).argmax(axis=-1)
print("error, with 5 to 9 as none of the above:", 100 * np.mean(answers != np.minimum(digits.target[test], 5)))
