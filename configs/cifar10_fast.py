"""All of CIFAR-10 in a few epochs, after airbench. Any prescription works; the pool is CIFAR-100."""

from upr.config import Augmentation, Config, Data, Model, Prescription, Train


def get_config() -> Config:
    return Config(
        test_views=6,
        data=Data(train="tfds:cifar10:train", test="tfds:cifar10:test", universum="tfds:cifar100:train"),
        augmentation=Augmentation(flip="alternate", scale=1.0, shift=2),
        prescription=Prescription(method="none", p=0.2),
        model=Model(name="fastnet"),
        train=Train(
            steps=500,
            batch_size=1000,
            precision="bfloat16",
            learning_rate=0.2,
            label_smoothing=0.2,
            checkpoint_every=250,
            log_every=10,
        ),
    )
