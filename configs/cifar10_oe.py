"""Outlier Exposure from scratch: on average 128 labeled and 256 pool images a step."""

from upr.config import Config, load_config


def get_config() -> Config:
    return load_config("cifar10_wrn", {"prescription.method": "outlier_exposure", "train.batch_size": 384})
