"""Table 3, STL-10 Tiny: STL-10 at 32 pixels, with a pool that holds none of its classes."""

from upr.configs._paper import IN_PLACE_OF_TINY_IMAGES, paper_config

from upr.config import Config, Data


def get_config() -> Config:
    data = Data(train="tfds:stl10:train", test="tfds:stl10:test", universum="tfds:cifar100:train")
    return paper_config(data, IN_PLACE_OF_TINY_IMAGES.format("CIFAR-100"))
