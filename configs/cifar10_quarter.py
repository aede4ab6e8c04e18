"""The paper's CIFAR-10 run at a quarter of the width, on 60% as many images: minutes on one GPU."""

from upr.config import Config, load_config


def get_config() -> Config:
    config = load_config("cifar10")
    config.model.width = 0.25
    config.train.steps = 30_000
    config.train.batch_size = 256
    config.train.learning_rate = 0.02
    config.train.halve_every = 6000
    config.train.precision = "bfloat16"
    config.train.checkpoint_every = config.train.evaluate_every = 6000
    return config
