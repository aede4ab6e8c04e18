"""Table 3, CIFAR-10."""

from upr.configs._paper import IN_PLACE_OF_TINY_IMAGES, paper_config

from upr.config import Config, Data


def get_config() -> Config:
    data = Data(train="tfds:cifar10:train", test="tfds:cifar10:test", universum="tfds:cifar100:train")
    return paper_config(data, IN_PLACE_OF_TINY_IMAGES.format("CIFAR-100"))
