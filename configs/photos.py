"""Your own photos: give data.train (class folders or a list) and data.universum (a folder of other pictures)."""

from upr.config import Augmentation, Config, Data, Model, Prescription, Train


def get_config() -> Config:
    return Config(
        data=Data(size=224, fit="squash", universum_limit=2000),
        model=Model(name="dinov2_small", frozen=True, head="kernel"),
        prescription=Prescription(method="dustbin", p=0.2, keep=0.95),
        # Of these, only the precision matters to the kernel head. The rest are for fine-tuning, or for a linear head.
        augmentation=Augmentation(flip="random", scale=1.2),
        train=Train(steps=1000, batch_size=64, precision="bfloat16"),
    )
