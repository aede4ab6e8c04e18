"""Table 3, CIFAR-10, with the settings of section 4. The paper's other configs start from this one."""

from upr.config import Augmentation, Config, Data, Model, Prescription, Train


def get_config() -> Config:
    return Config(
        note=(
            "The paper's pool, 80 Million Tiny Images, was withdrawn; by default CIFAR-100 stands in, so this is an "
            "analogue of Table 3. With the original, set data.universum to tiny_images.bin and data.exclude to its "
            "list of CIFAR's rows. As in the paper, the pool is not cleaned."
        ),
        data=Data(train="tfds:cifar10:train", test="tfds:cifar10:test", universum="tfds:cifar100:train"),
        augmentation=Augmentation(flip="random", scale=1.2),
        prescription=Prescription(method="dustbin", p=0.2, tau=0.0, clean="off"),
        model=Model(name="convnet21", dropout=True),  # It trains by SGD with momentum 0.9.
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
