"""Digits, with no download: 30 labeled ones of 0 to 4, a pool of 5 to 7, and new images of 5 to 9 to reject."""

from upr.config import Augmentation, Config, Data, Model, Prescription, Train


def get_config() -> Config:
    return Config(
        compare=True,
        data=Data(
            train="digits:train[:30]",
            validation="digits:validation",
            test="digits:test",
            universum="digits:pool[:350]",
            unknown="digits:pool[350:] + digits:unseen",
            size=16,
        ),
        augmentation=Augmentation(flip="none", scale=1.1, shift=1),
        prescription=Prescription(method="dustbin", p=0.2, keep=0.95, clean="off"),
        model=Model(name="fastnet", width=0.25),
        train=Train(
            steps=300, batch_size=64, learning_rate=0.05, checkpoint_every=100, evaluate_every=50, log_every=10
        ),
    )
