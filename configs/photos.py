"""Your own photos: give data.train (class folders or a list) and data.universum (a folder of other pictures)."""

from upr.config import Augmentation, Config, Data, Model, Prescription, Train


def get_config() -> Config:
    return Config(
        data=Data(size=224, universum_limit=2000),
        augmentation=Augmentation(flip="random", scale=1.2),
        prescription=Prescription(method="dustbin", p=0.2, keep=0.95),
        model=Model(name="resnet50", frozen=True),
        train=Train(steps=1000, batch_size=64),
    )
