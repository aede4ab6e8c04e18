"""Table 3, CIFAR-100 with its 20 coarse classes."""

from upr.configs._paper import IN_PLACE_OF_TINY_IMAGES, paper_config

from upr.config import Config, Data


def get_config() -> Config:
    data = Data(
        train="tfds:cifar100:train:coarse_label", test="tfds:cifar100:test:coarse_label", universum="tfds:cifar10:train"
    )
    return paper_config(data, IN_PLACE_OF_TINY_IMAGES.format("CIFAR-10"))
