"""Table 3, CIFAR-100 with its 100 fine classes."""

from upr.config import Config, Data, load_config


def get_config() -> Config:
    config = load_config("cifar10")
    config.data = Data(
        train="tfds:cifar100:train", test="tfds:cifar100:test", universum="data/tiny-imagenet-200::split=train"
    )
    config.note = config.note.replace("CIFAR-100", "Tiny ImageNet, unpacked in data/,")
    return config
