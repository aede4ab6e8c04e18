"""Your own Flax network, through training, evaluation, prediction and export."""

import flax.linen as nn
import jax

import upr


class SmallNet(nn.Module):
    """A backbone maps images [N, H, W, 3] to features [N, D]. upr adds the last layer."""

    channels: int = 16

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool) -> jax.Array:
        for channels in (self.channels, 2 * self.channels):
            x = nn.Conv(channels, (3, 3), strides=2)(x)
            x = nn.relu(nn.BatchNorm(use_running_average=not train, momentum=0.9)(x))
        return nn.Dropout(0.1, deterministic=not train)(x.reshape(len(x), -1))


if __name__ == "__main__":
    settings = {
        "model.name": f"{__file__}:SmallNet",
        "model.options": {"channels": 8},
        "optimizer.name": "adamw",
        "optimizer.schedule": "cosine",
        "optimizer.weight_decay": 0.01,
        "train.learning_rate": 0.01,
        "compare": False,
    }
    upr.train(upr.load_config("quickstart", settings), "runs/own_network")

    classifier = upr.load("runs/own_network", trust_code=True)
    print("test error:", classifier.evaluate()["test_error"])
    print(classifier.predict("digits:unseen[:1]"))
    classifier.export("runs/own_network/model.jax")
