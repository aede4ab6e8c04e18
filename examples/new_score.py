"""A new out-of-distribution score: the cosine to the nearest class's mean feature."""

import sys

import jax
import jax.numpy as jnp

import upr
from upr.objectives import Output


def unit(x: jax.Array) -> jax.Array:
    return x / jnp.linalg.norm(x, axis=-1, keepdims=True)


def fit(train: Output, labels: jax.Array) -> jax.Array:
    return unit(jax.ops.segment_sum(train.features, labels, num_segments=train.logits.shape[1]))


def score(class_means: jax.Array, output: Output) -> jax.Array:
    return jnp.max(unit(output.features) @ class_means.T, axis=-1)


nearest_mean = upr.scores.Score(score, fit)

if __name__ == "__main__":
    upr.scores.SCORES["nearest_mean"] = nearest_mean
    classifier = upr.load(sys.argv[1])  # Such as runs/quickstart.
    (unknown,) = classifier.evaluate(unknown="digits:unseen", scores=["nearest_mean"])["unknown"]
    for name, measures in unknown["by_score"].items():
        print(f"{name} AUROC:", measures["auroc"])
