"""Outlier Exposure's baseline (Hendrycks, Mazeika and Dietterich, 2019): WRN-40-2 for 100 epochs, with no pool."""

import dataclasses

from upr.config import Augmentation, Config, Model, Optimizer, Prescription, Train, load_config

EPOCH = 391  # Steps of 128 labeled images.


def get_config() -> Config:
    ours = load_config("cifar10_ood")
    return Config(
        note=ours.note,
        data=dataclasses.replace(ours.data, rotated_copies=0),
        augmentation=Augmentation(flip="random", scale=1.0, shift=4),
        prescription=Prescription(method="none", p=2 / 3, clean="off"),
        model=Model(name="wrn40_2"),
        optimizer=Optimizer(schedule="cosine", weight_decay=5e-4, options={"nesterov": True}),
        train=Train(steps=100 * EPOCH, batch_size=128, learning_rate=0.1, evaluate_every=10 * EPOCH),
    )
