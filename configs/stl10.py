"""Table 3, STL-10 at 32 pixels with its own unlabeled split, which holds the task's classes: the paper's failure."""

from upr.config import Config, Data, load_config


def get_config() -> Config:
    config = load_config("cifar10")
    config.data = Data(train="tfds:stl10:train", test="tfds:stl10:test", universum="tfds:stl10:unlabelled")
    config.note = "The default pool is the paper's own: STL-10's unlabeled split. As in the paper, it is not cleaned."
    return config
