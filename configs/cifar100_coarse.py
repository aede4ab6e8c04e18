"""Table 3, CIFAR-100 with its 20 coarse classes."""

from upr.config import Config, Data, load_config


def get_config() -> Config:
    config = load_config("cifar100")
    config.data = Data(
        train="tfds:cifar100:train:coarse_label", test="tfds:cifar100:test:coarse_label", universum="tfds:cifar10:train"
    )
    return config
