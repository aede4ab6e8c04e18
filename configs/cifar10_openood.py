"""OpenOOD's Outlier Exposure, which is the same recipe on a ResNet-18."""

from upr.config import Config, load_config


def get_config() -> Config:
    return load_config("cifar10_oe", {"model.name": "resnet18_cifar"})
