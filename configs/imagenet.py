"""Table 3, ImageNet at 64 pixels. The pool is class folders or tars named by WordNet id, and is filtered."""

from upr.config import Config, Data, load_config


def get_config() -> Config:
    config = load_config("cifar10")
    config.data = Data(
        train="tfds:imagenet2012:train",
        test="tfds:imagenet2012:validation",
        universum="data/winter21_whole",
        size=64,
        max_aspect=4.0,
        cache_gib=32.0,
    )
    config.note = (
        "The paper's pool, ImageNet's 2011 release, is no longer offered; by default the class tars of image-net.org's "
        "winter21_whole.tar.gz stand in. With the original, set data.universum to its folder of class tars. "
        "As in the paper, the pool is filtered by class but not cleaned."
    )
    config.model.name = "convnet17"
    config.train.steps = 2_500_000
    config.train.halve_every = 600_000
    config.train.evaluate_every = 50_000
    config.test_views = 144
    return config
