"""Weights and images that another framework can make too, for the values in reference_backbones.json."""

import zlib

import numpy as np


def seeded_tensors(shapes):
    tensors = {}
    for name, shape in shapes.items():
        noise = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
        if name.endswith("weight") and len(shape) > 1:
            noise = noise * np.sqrt(3 / np.prod(shape[1:]))
        else:
            noise = 0.2 * noise + name.endswith(("weight", "running_var", "lambda1"))
        tensors[name] = np.array(noise, np.float32)
    return tensors


def seeded_images(height, width):
    return np.random.RandomState(0).uniform(-2, 2, (2, height, width, 3)).astype(np.float32)
