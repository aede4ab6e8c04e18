"""Out-of-distribution (OOD) scores that work on any run. Higher means more likely of a known class.

The settings are pytorch-ood's defaults, and its detectors give minus these values. docs/ood.md has the formulas.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from upr import losses
from upr.objectives import Output

type Head = Callable[[jax.Array], jax.Array]  # Features [N, D] -> the logits of the k classes, then any further ones.
type Fitted = dict[str, Any]

_NEIGHBOURS = 50
_GROUP = 16  # The values in each group of `_kth_largest`.
_REACT_PERCENTILE = 90
_ASH_PRUNED = 0.65
_GEN_GAMMA = 0.1
_RIDGE = 1e-6


class Score(NamedTuple):
    """Outputs here have the logits of the k real classes alone.

    Attributes:
        score: (what `fit` returned, an output) -> [N]. It is compiled, so it must be written in JAX.
        fit: (the output of labeled training images, their labels) -> arrays, in any nesting.
        uses_head: both functions also get the network's last layer, as the keyword `head`.
    """

    score: Callable[..., jax.Array]
    fit: Callable[..., Any] | None = None
    uses_head: bool = False

    @property
    def needs_only_logits(self) -> bool:
        return not (self.fit or self.uses_head)


def _unit(features: jax.Array) -> jax.Array:
    return features / jnp.maximum(_length(features), 1e-12)[:, None]


def _length(rows: jax.Array) -> jax.Array:
    return jnp.sqrt(jnp.sum(rows * rows, axis=-1))


def _energy_of(features: jax.Array, output: Output, head: Head) -> jax.Array:
    """The energy score that `output` would have with other features."""
    return losses.energy(head(features)[:, : output.logits.shape[1]])


def joint(_: None, output: Output, *, head: Head) -> jax.Array:
    """The log-probability of the best class among all outputs, the dustbin included."""
    logits = head(output.features)
    return jax.nn.log_sigmoid(losses.best_log_odds(logits, num_classes=output.logits.shape[1]))


def gen(_: None, output: Output) -> jax.Array:
    """Minus the generalised entropy (Liu, Lochman and Zach, 2023)."""
    p = jnp.clip(jax.nn.softmax(output.logits), 1e-7, 1 - 1e-7)
    return -jnp.mean((p * (1 - p)) ** _GEN_GAMMA, axis=-1)


def fit_knn(train: Output, labels: jax.Array) -> Fitted:
    return {"bank": _unit(train.features).T}


def _kth_largest(values: jax.Array, k: int) -> jax.Array:
    """Of each row. The k largest values lie in the k groups with the largest maxima, which are quicker to find."""
    groups = values.shape[1] // _GROUP
    if groups > k:
        grouped = jax.lax.slice_in_dim(values, 0, groups * _GROUP, axis=1)
        rest = jax.lax.slice_in_dim(values, groups * _GROUP, None, axis=1)
        _, best = jax.lax.top_k(grouped.reshape(-1, _GROUP, groups).max(axis=1), k)
        places = (best[:, None] + groups * np.arange(_GROUP)[:, None]).reshape(-1, _GROUP * k)
        candidates = jnp.take_along_axis(values, places, axis=1, mode="promise_in_bounds")
        values = jnp.concatenate([candidates, rest], axis=1)
    return jax.lax.top_k(values, k)[0].min(axis=-1)


def knn(fitted: Fitted, output: Output) -> jax.Array:
    """Minus the distance to the 50th nearest training image, between unit features (Sun et al., 2022)."""
    images_per_class = fitted["bank"].shape[1] // output.logits.shape[1]
    rank = max(1, min(_NEIGHBOURS, images_per_class // 2))  # A further one could not be of the image's own class.
    cosine = _kth_largest(_unit(output.features) @ fitted["bank"], rank)
    return -jnp.sqrt(jnp.maximum(2 - 2 * cosine, 0))


def fit_mahalanobis(train: Output, labels: jax.Array) -> Fitted:
    """In float64, since features that hardly vary make the scatter matrix nearly singular."""
    features = np.asarray(train.features, np.float64)
    classes, members = np.unique(labels, return_inverse=True)
    means = np.stack([features[members == index].mean(axis=0) for index in range(len(classes))])
    centred = features - means[members]
    spreads, directions = np.linalg.eigh(centred.T @ centred)
    whitening = directions / np.sqrt(np.maximum(spreads, 0) + _RIDGE)
    centre = means.mean(axis=0)
    return {"centre": centre, "whitening": whitening, "means": (means - centre) @ whitening}


def mahalanobis(fitted: Fitted, output: Output) -> jax.Array:
    """Minus half the squared distance to the nearest class mean, under one scatter matrix (Lee et al., 2018)."""
    whitened = (output.features - fitted["centre"]) @ fitted["whitening"]
    return -0.5 * jnp.sum((whitened[:, None] - fitted["means"]) ** 2, axis=-1).min(axis=-1)


def fit_vim(train: Output, labels: jax.Array, *, head: Head) -> Fitted:
    """Half of the dimensions are principal, or half as many as there are images, if that is fewer."""
    features, k = np.asarray(train.features, np.float64), train.logits.shape[1]
    centre = train.features.mean(axis=0)
    weights = np.asarray(jax.jacfwd(lambda x: head(x[None])[0, :k])(centre), np.float64)
    bias = np.asarray(head(centre[None])[0, :k]) - weights @ np.asarray(centre)
    origin = -np.linalg.pinv(weights, 1e-6) @ bias
    centred = features - origin
    _, directions = np.linalg.eigh(centred.T @ centred)
    residual = directions[:, : features.shape[1] - min(features.shape) // 2]
    mean_length = max(np.linalg.norm(centred @ residual, axis=-1).mean(), _RIDGE)
    return {"origin": origin, "residual": residual, "alpha": float(train.logits.max(axis=-1).mean()) / mean_length}


def vim(fitted: Fitted, output: Output, *, head: Head) -> jax.Array:
    """The energy, less a virtual logit: the feature's length outside the principal space (Wang et al., 2022)."""
    outside = (output.features - fitted["origin"]) @ fitted["residual"]
    return losses.energy(output.logits) - fitted["alpha"] * _length(outside)


def fit_react(train: Output, labels: jax.Array, *, head: Head) -> Fitted:
    return {"ceiling": np.percentile(np.asarray(train.features), _REACT_PERCENTILE)}


def react(fitted: Fitted, output: Output, *, head: Head) -> jax.Array:
    """The energy of features that are clipped at the training set's 90th percentile (Sun, Guo and Li, 2021)."""
    return _energy_of(jnp.minimum(output.features, fitted["ceiling"]), output, head)


def ash(_: None, output: Output, *, head: Head) -> jax.Array:
    """ASH-S: the energy of an image's largest 35% of features, scaled up for the rest (Djurisic et al., 2023)."""
    features = output.features
    largest, _places = jax.lax.top_k(features, max(1, features.shape[1] - round(_ASH_PRUNED * features.shape[1])))
    kept = jnp.where(features >= largest.min(axis=-1, keepdims=True), features, 0)
    return _energy_of(kept * jnp.exp(features.sum(axis=-1) / largest.sum(axis=-1))[:, None], output, head)


SCORES: dict[str, Score] = {
    # The maximum softmax probability (MSP; Hendrycks and Gimpel, 2017).
    "max_probability": Score(lambda _, output: losses.max_probability(output.logits)),
    # Liu et al., 2020.
    "energy": Score(lambda _, output: losses.energy(output.logits)),
    # Hendrycks et al., 2022.
    "max_logit": Score(lambda _, output: output.logits.max(axis=-1)),
    "joint": Score(joint, uses_head=True),
    "gen": Score(gen),
    "ash": Score(ash, uses_head=True),
    "react": Score(react, fit_react, uses_head=True),
    "knn": Score(knn, fit_knn),
    "mahalanobis": Score(mahalanobis, fit_mahalanobis),
    "vim": Score(vim, fit_vim, uses_head=True),
}
SHIPPED = tuple(SCORES)
