"""Out-of-distribution (OOD) scores that work on any run. Higher means more likely of a known class."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from upr import losses
from upr.objectives import Output


class Score(NamedTuple):
    """Outputs here have the logits of the k real classes alone.

    Attributes:
        score: (what `fit` returned, an output) -> [N]. It is compiled, so it must be written in JAX.
        fit: (the output of labeled training images, their labels) -> arrays, in any nesting.
    """

    score: Callable[[Any, Output], jax.Array]
    fit: Callable[[Output, jax.Array], Any] | None = None


SCORES: dict[str, Score] = {
    # The maximum softmax probability (MSP; Hendrycks and Gimpel, 2017).
    "max_probability": Score(lambda _, output: losses.max_probability(output.logits)),
    # Liu et al., 2020.
    "energy": Score(lambda _, output: losses.energy(output.logits)),
}
