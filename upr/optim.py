"""Optimisers and learning-rate schedules, put together from Optax."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

SCHEDULES = ("linear", "cosine", "halving", "constant")


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """The settings of an optimiser. docs/configuration.md describes them.

    Attributes:
        make: from these settings to the update rule, without clipping and without groups of layers.
        learning_rate: 0 stands for the rule's own.
        fixed: layers that are never changed.
        options: keywords for the Optax function behind the rule.
    """

    make: Rule
    steps: int
    batch_size: int
    learning_rate: float = 0.0
    lr_scale: float = 1.0
    backbone_lr_scale: float = 1.0
    schedule: str = "linear"
    halve_every: int = 0
    warmup_steps: int = 0
    weight_decay: float = 0.0
    clip_norm: float = 0.0
    fixed: tuple[str, ...] = ()
    options: tuple[tuple[str, Any], ...] = ()

    def lr_schedule(self, peak: float) -> optax.Schedule:
        """Rises in a straight line to `peak` × `lr_scale` over the warm-up, and then follows `schedule`."""
        peak *= self.lr_scale
        remaining = max(1, self.steps - self.warmup_steps)
        decay = {
            "linear": lambda: optax.linear_schedule(peak, 0.0, remaining),
            "cosine": lambda: optax.cosine_decay_schedule(peak, remaining),
            "halving": lambda: optax.exponential_decay(peak, self.halve_every, 0.5, staircase=True),
            "constant": lambda: optax.constant_schedule(peak),
        }[self.schedule]()
        if not self.warmup_steps:
            return decay
        warmup = optax.linear_schedule(peak / (self.warmup_steps + 1), peak, self.warmup_steps)
        return optax.join_schedules([warmup, decay], [self.warmup_steps])

    def build(self) -> optax.GradientTransformation:
        rules = {"fixed": optax.set_to_zero(), "main": self.make(self)}
        if self.backbone_lr_scale != 1:
            rules["backbone"] = self.make(dataclasses.replace(self, lr_scale=self.lr_scale * self.backbone_lr_scale))

        def group(layer: str, _: jax.Array) -> str:
            if layer in self.fixed:
                return "fixed"
            return "backbone" if layer != "head" and "backbone" in rules else "main"

        clip = optax.clip_by_global_norm(self.clip_norm) if self.clip_norm else optax.identity()
        return optax.chain(clip, _grouped(group, rules))


type Rule = Callable[[Optimizer], optax.GradientTransformation]


def _grouped(group: Callable[[str, Any], str], rules: dict[str, Any]) -> optax.GradientTransformation:
    """`group` names a parameter's rule, from its top-level layer and its value."""

    def labels(params: Any) -> Any:
        return jax.tree_util.tree_map_with_path(lambda path, value: group(path[0].key, value), params)

    return optax.partition(rules, labels)


def _from_optax(
    function: Callable[..., Any], learning_rate: float, settings: Optimizer, **defaults: Any
) -> optax.GradientTransformation:
    """Weight decay is the function's own if it has one, as in AdamW. Otherwise it is added to the gradient."""
    schedule = settings.lr_schedule(settings.learning_rate or learning_rate)
    keywords = defaults | dict(settings.options)
    if "weight_decay" in inspect.signature(function).parameters:
        return function(schedule, weight_decay=settings.weight_decay, **keywords)
    decay = optax.add_decayed_weights(settings.weight_decay) if settings.weight_decay else optax.identity()
    return optax.chain(decay, function(schedule, **keywords))


def sgd(settings: Optimizer) -> optax.GradientTransformation:
    """Section 4: heavy-ball momentum."""
    return _from_optax(optax.sgd, 0.005, settings, momentum=0.9)


def muon(settings: Optimizer) -> optax.GradientTransformation:
    """airbench's recipe: Muon on filters held at unit norm, and Nesterov momentum on the summed loss for the rest."""

    def nesterov(rate: float) -> optax.GradientTransformation:
        decay = optax.add_decayed_weights(2e-6 / rate + settings.weight_decay)
        schedule = settings.lr_schedule(rate * settings.batch_size)
        return optax.chain(decay, optax.sgd(schedule, momentum=0.85, nesterov=True))

    def renormalise(update: jax.Array, kernel: Any) -> jax.Array:
        return update + kernel * (jnp.sqrt(kernel.shape[-1] / jnp.sum(kernel**2)) - 1)

    def axes(kernel: jax.Array) -> optax.contrib.MuonDimensionNumbers:
        return optax.contrib.MuonDimensionNumbers(tuple(range(kernel.ndim - 1)), kernel.ndim - 1)

    def group(layer: str, value: jax.Array) -> str:
        if layer == "head":
            return "head"
        return "filter" if value.ndim > 1 else "bias"

    keywords = {"ns_steps": 3, "beta": 0.6} | dict(settings.options)
    filters = optax.chain(
        optax.contrib.scale_by_muon(weight_dimension_numbers=functools.partial(jax.tree.map, axes), **keywords),
        optax.scale_by_learning_rate(settings.lr_schedule(settings.learning_rate or 0.2)),
        optax.stateless_with_tree_map(renormalise),
    )
    return _grouped(group, {"bias": nesterov(0.053), "filter": filters, "head": nesterov(0.67)})


def _optax_rule(name: str) -> Rule:
    return lambda settings: _from_optax(getattr(optax, name), 0.003, settings)


_OPTAX = ("adam", "adamw", "adagrad", "lamb", "lars", "lion", "nadam", "nadamw", "radam", "rmsprop")
OPTIMIZERS: dict[str, Rule] = {"sgd": sgd, "muon": muon} | {name: _optax_rule(name) for name in _OPTAX}
