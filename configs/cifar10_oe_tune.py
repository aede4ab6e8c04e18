"""Outlier Exposure as ten epochs of fine-tuning, from a finished run of `cifar10_wrn`."""

from upr.config import Config, load_config


def get_config() -> Config:
    config = load_config("cifar10_oe")
    config.model.weights = "runs/cifar10_wrn"
    config.train.steps //= 10
    config.train.learning_rate = 0.001
    return config
