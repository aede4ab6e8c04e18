"""Table 3, STL-10 Tiny: STL-10 at 32 pixels, with a pool from elsewhere."""

from upr.config import Config, Data, load_config


def get_config() -> Config:
    config = load_config("cifar10")
    config.data = Data(train="tfds:stl10:train", test="tfds:stl10:test", universum="tfds:cifar100:train")
    return config
