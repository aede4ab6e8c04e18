"""What the paper's experiments share (its section 4)."""

from upr.config import Augmentation, Config, Data, Model, Prescription, Train

IN_PLACE_OF_TINY_IMAGES = (
    "The paper's pool, 80 Million Tiny Images, was withdrawn; by default {} stands in, so this is an analogue of "
    "Table 3. With a copy of the original, set data.universum to tiny_images.bin and data.exclude to its CIFAR list."
)


def paper_config(data: Data, note: str = "") -> Config:
    """The 21-layer net, trained by SGD with momentum 0.9, on a pool that is taken as it is."""
    return Config(
        note=note,
        data=data,
        augmentation=Augmentation(flip="random", scale=1.2),
        prescription=Prescription(method="dustbin", p=0.2, tau=0.0, clean="off"),
        model=Model(name="convnet21", dropout=True),
        train=Train(
            steps=400_000,
            batch_size=32,
            learning_rate=0.005,
            halve_every=60_000,
            checkpoint_every=10_000,
            evaluate_every=10_000,
            log_every=100,
        ),
    )
