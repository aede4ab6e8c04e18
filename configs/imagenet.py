"""Table 3, ImageNet at 64 pixels. The pool is class folders or tars named by WordNet id, and is filtered."""

from upr.configs._paper import paper_config

from upr.config import Config, Data, override


def get_config() -> Config:
    data = Data(
        train="tfds:imagenet2012:train",
        test="tfds:imagenet2012:validation",
        universum="data/winter21_whole",
        size=64,
        max_aspect=4.0,
    )
    note = (
        "The paper's pool, ImageNet's 2011 release, is no longer offered; by default its Winter 2021 release stands "
        "in. With a copy of the original, set data.universum to its folder of class tars."
    )
    changes = {
        "model.name": "convnet17",
        "train.steps": 2_500_000,
        "train.halve_every": 600_000,
        "train.evaluate_every": 50_000,
        "test_views": 144,
    }
    return override(paper_config(data, note), changes)
