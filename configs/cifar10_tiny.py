"""1,000 CIFAR-10 labels for 50 epochs: runs of under a minute that overfit as the paper's do, for wide sweeps."""

from upr.config import Config, load_config


def get_config() -> Config:
    changes = {"train.steps": 400, "train.checkpoint_every": 400, "train.evaluate_every": 0, "train.label_smoothing": 0}
    return load_config("cifar10_small", {"data.train": "tfds:cifar10:train[:1000]", **changes})
