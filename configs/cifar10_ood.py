"""CIFAR-10 with a Tiny ImageNet pool, for out-of-distribution detection, at a size that a laptop can train."""

from upr.config import Config, load_config

# Tiny ImageNet's classes that are CIFAR-10's too, or nearly so.
OVERLAP = {
    "frog": "n01641577, n01644900",
    "bird": "n01855672, n02002724, n02056570, n02058221",
    "dog": "n02085620, n02094433, n02099601, n02099712, n02106662, n02113799",
    "cat": "n02123045, n02123394, n02124075",
    "deer": "n02423022",
    "automobile": "n02814533, n03100240, n03670208, n04285008",
    "truck": "n03796401, n03977966",
    "ship": "n03447447, n03662601",
}


def get_config() -> Config:
    config = load_config("cifar10_fast")
    config.note = "The pool is Tiny ImageNet, unpacked in data/, less the 24 classes that overlap CIFAR-10's."
    config.data.universum = "data/tiny-imagenet-200::split=train"
    config.data.exclude_classes = ", ".join(OVERLAP.values())
    config.data.rotated_copies = 2
    config.augmentation.scale = 1.15
    config.prescription.method = "uniform"
    config.prescription.p = 0.3
    config.prescription.clean = "off"
    config.train.steps = 3600
    config.train.batch_size = 500
    config.train.learning_rate = 0.1
    config.train.label_smoothing = 0.05
    return config
