"""4,000 CIFAR-10 labels with CIFAR-100 as the pool: a real experiment that a laptop runs in minutes."""

from upr.config import Augmentation, Config, Data, Model, Prescription, Train


def get_config() -> Config:
    return Config(
        data=Data(train="tfds:cifar10:train[:4000]", test="tfds:cifar10:test", universum="tfds:cifar100:train"),
        augmentation=Augmentation(flip="alternate", scale=1.0, shift=2),
        prescription=Prescription(method="dustbin", p=0.2),
        model=Model(name="fastnet", width=0.5),
        train=Train(
            steps=1000, batch_size=128, learning_rate=0.2, label_smoothing=0.2, checkpoint_every=250, evaluate_every=250
        ),
    )
