"""Table 3, STL-10 at 32 pixels with its own unlabeled split, which holds the task's classes: the paper's failure."""

from upr.configs._paper import paper_config

from upr.config import Config, Data


def get_config() -> Config:
    data = Data(train="tfds:stl10:train", test="tfds:stl10:test", universum="tfds:stl10:unlabelled")
    return paper_config(data, "The default pool is the paper's own: STL-10's unlabeled split.")
