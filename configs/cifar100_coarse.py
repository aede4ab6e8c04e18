"""Table 3, CIFAR-100 with its 20 coarse classes."""

from upr.config import Config, load_config


def get_config() -> Config:
    config = load_config("cifar100")
    config.data.train += ":coarse_label"
    config.data.test += ":coarse_label"
    return config
