"""From a config to the plain values that a run is made of. Nothing that trains or scores reads a config."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike

from upr import augment, losses, models, objectives, optim, runtime, user_code
from upr.composer import Composer
from upr.config import Config, choose, validated
from upr.data import datasets
from upr.errors import InputError
from upr.forward import Predictor
from upr.models import Architecture, kernel_head
from upr.models.network import Network, configured
from upr.objectives import Objective, Task
from upr.pixels import Normalization


@dataclasses.dataclass(frozen=True)
class Recipe:
    """To derive one run from another, use `dataclasses.replace`, or the methods below.

    Attributes:
        weights: a finished run to start from, or the pretrained weights if they are not at their usual address.
        dtype: the precision of the backbone in training.
        p: the probability that a slot holds a universum image.
        reusable: it has only upr's own code, so another run may share its compiled step.
    """

    predictor: Predictor
    architecture: Architecture
    weights: str
    dtype: DTypeLike
    task: Task
    method: str
    objective: Objective
    optimizer: optim.Optimizer
    ema_decay: float
    view: augment.View
    seed: int
    p: float
    resident_gib: float
    steps_per_call: int
    deterministic: bool
    log_every: int
    checkpoint_every: int
    evaluate_every: int
    reusable: bool

    @property
    def steps(self) -> int:
        return self.optimizer.steps

    @property
    def batch_size(self) -> int:
        return self.optimizer.batch_size

    @property
    def composer(self) -> Composer:
        views = {"main": self.view} | {name: derive(self.view) for name, derive in self.objective.views.items()}
        size, normalization = self.predictor.frame.side, self.predictor.normalization
        return Composer(self.batch_size, self.task.num_classes, size, normalization, tuple(views.items()))

    def with_optimizer(self, **changes: Any) -> Recipe:
        return dataclasses.replace(self, optimizer=dataclasses.replace(self.optimizer, **changes))

    def with_prescription(self, method: str, p: float) -> Recipe:
        objective = objectives.named(method, self.task)
        network = self.predictor.network.clone(outputs=self.task.num_classes + objective.extra_outputs)
        predictor = dataclasses.replace(self.predictor, network=network, method_score=objective.score)
        return dataclasses.replace(self, predictor=predictor, method=method, objective=objective, p=p)

    def adjustable_settings(self) -> dict[str, Any]:
        """Those that cleaning may change, under a config's names."""
        return {
            "prescription.method": self.method,
            "prescription.p": self.p,
            "optimizer.lr_scale": self.optimizer.lr_scale,
            "augmentation.shift": self.view.shift,
            "augmentation.cutout": self.view.cutout,
        }


def _is_own(*definitions: Any) -> bool:
    return all(getattr(definition, "__module__", "").startswith("upr.") for definition in definitions)


def _call(name: str, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    try:
        inspect.signature(function).bind(*arguments, **options)
    except TypeError as error:
        raise InputError(f"{name}.options does not fit {function.__name__} ({error}); change one of them.") from error
    return function(*arguments, **options)


def architecture_of(config: Config) -> Architecture:
    name = config.model.name
    found = user_code.lookup("model.name", name, models.ARCHITECTURES)
    if isinstance(found, Architecture):
        return found
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise InputError(f"model.name is {name}, which is not a Flax Linen module; name the class of a backbone.")
    return Architecture(found)


def backbone_of(config: Config, architecture: Architecture) -> nn.Module:
    backbone = _call("model", architecture.backbone, **config.model.options)
    if architecture.shipped:
        return configured(backbone, width=config.model.width, dropout=config.model.dropout)
    return backbone


def _task(config: Config, num_classes: int) -> Task:
    return Task(num_classes, config.train.steps, config.prescription.tau, config.train.label_smoothing)


def _objective(config: Config, num_classes: int) -> Objective:
    method, options, task = config.prescription.method, config.prescription.options, _task(config, num_classes)
    if method in losses.PRESCRIPTIONS and method not in objectives.OBJECTIVES:
        if options and method != "none":
            raise InputError(f"prescription.method is {method}, which has no options; empty prescription.options.")
        return objectives.named(method, task)
    make = user_code.lookup("prescription.method", method, {**losses.PRESCRIPTIONS, **objectives.OBJECTIVES})
    if _is_own(make) and not all(type(value) in (int, float) for value in options.values()):
        raise InputError(f"prescription.options is {options}; give {method} numbers.")
    objective = _call("prescription", make, task, **options)
    if not isinstance(objective, Objective):
        raise InputError(f"{method} returned a {type(objective).__name__}; return a upr.objectives.Objective.")
    return objective


def _optimizer(config: Config, architecture: Architecture) -> optim.Optimizer:
    settings, train = config.optimizer, config.train
    schedule = settings.schedule or ("halving" if train.halve_every else "linear")
    choose("optimizer.schedule", schedule, optim.SCHEDULES)
    if schedule == "halving" and not train.halve_every:
        raise InputError("optimizer.schedule is halving, but train.halve_every is 0; give the period in steps.")
    backbone_lr_scale = settings.backbone_lr_scale or architecture.backbone_lr_scale
    optimizer = optim.Optimizer(
        user_code.lookup("optimizer.name", settings.name or architecture.optimizer, optim.OPTIMIZERS),
        steps=train.steps,
        batch_size=train.batch_size,
        learning_rate=train.learning_rate,
        lr_scale=settings.lr_scale,
        backbone_lr_scale=1.0 if config.model.frozen else backbone_lr_scale,
        schedule=schedule,
        halve_every=train.halve_every,
        warmup_steps=settings.warmup_steps,
        weight_decay=settings.weight_decay,
        clip_norm=settings.clip_norm,
        fixed=architecture.fixed,
        options=tuple(settings.options.items()),
    )
    try:
        optimizer.build()
    except TypeError as error:
        raise InputError(f"The optimiser cannot be built ({error}); check optimizer.options.") from error
    return optimizer


def _view(config: Config) -> augment.View:
    settings = config.augmentation
    names = settings.ops.replace(",", " ").split()
    for name in names:
        choose("A name in augmentation.ops", name, augment.OPS)
    ops = tuple(augment.OPS[name] for name in names)
    return augment.View(settings.flip, settings.scale, settings.shift, settings.cutout, ops)


def _predictor(
    config: Config, architecture: Architecture, objective: Objective, k: int, normalization: Any
) -> Predictor:
    backbone, model = backbone_of(config, architecture), config.model
    head, extra_outputs, score = architecture.head, objective.extra_outputs, objective.score
    if model.has_kernel_head:
        head, extra_outputs, score = kernel_head.Head(model.landmarks), 1, kernel_head.score
    network = Network(backbone, k + extra_outputs, head, model.dropout, architecture.shipped)
    return Predictor(
        network.with_backbone(
            dtype=runtime.dtype(config.train.precision) if architecture.rounds_safely else jnp.float32
        ),
        num_classes=k,
        frame=datasets.frame_of(config.data),
        normalization=normalization,
        method_score=score,
        frozen=model.frozen,
        has_score_output=model.has_kernel_head,
        reusable=_is_own(architecture.backbone, architecture.head, objective.score) and not model.options,
    )


def predictor(config: Config, num_classes: int, normalization: Normalization) -> Predictor:
    """What a trained run needs, which is neither its optimiser nor its augmentations."""
    return _predictor(config, architecture_of(config), _objective(config, num_classes), num_classes, normalization)


def build(config: Config, num_classes: int, normalization: Normalization) -> Recipe:
    architecture, objective, train = architecture_of(config), _objective(config, num_classes), config.train
    optimizer, view = _optimizer(config, architecture), _view(config)
    scoring = _predictor(config, architecture, objective, num_classes, normalization)
    own_code = _is_own(optimizer.make, objective.loss_fn, *view.ops)
    return Recipe(
        predictor=scoring,
        architecture=architecture,
        weights=config.model.weights,
        dtype=runtime.dtype(train.precision),
        task=_task(config, num_classes),
        method=config.prescription.method,
        objective=objective,
        optimizer=optimizer,
        ema_decay=config.optimizer.ema_decay,
        view=view,
        seed=config.seed,
        p=config.prescription.probability,
        resident_gib=config.data.resident_gib,
        # A dispatch costs an accelerator as much as a small step does.
        steps_per_call=train.steps_per_call or (1 if runtime.on_cpu() else 10),
        deterministic=train.deterministic,
        log_every=train.log_every,
        checkpoint_every=train.checkpoint_every,
        evaluate_every=train.evaluate_every,
        reusable=scoring.reusable and own_code and not optimizer.options,
    )


def checked(config: Config, num_devices: int = 1) -> Config:
    """A copy with typed fields. Refuses everything that can be refused without the data."""
    config = validated(config)
    choose("data.fit", config.data.fit, ("crop", "squash"))
    choose("test_views", config.test_views, augment.TEST_VIEWS)
    recipe, model, size = build(config, 2, Normalization((), ())), config.model, config.train.batch_size
    architecture = recipe.architecture
    if config.data.size < architecture.min_size:
        raise InputError(f"data.size is {config.data.size}; {model.name} needs {architecture.min_size} or more.")
    if model.frozen and not architecture.pretrained:
        raise InputError(f"{model.name} has no pretrained weights; set model.frozen=false.")
    if model.has_kernel_head and config.prescription.method not in ("none", "dustbin"):
        raise InputError(f"The kernel head has no {config.prescription.method} loss; set model.head=linear to use it.")
    if model.has_kernel_head and config.data.rotated_copies:
        raise InputError("The kernel head takes no data.rotated_copies; set model.head=linear to use them.")
    if model.frozen and recipe.objective.views:
        raise InputError(f"{config.prescription.method} needs several views of each image; set model.frozen=false.")
    if size % num_devices and not model.has_kernel_head:
        raise InputError(
            f"train.batch_size is {size}, which {num_devices} devices cannot share evenly; "
            f"give a multiple of {num_devices}, such as {size + -size % num_devices}."
        )
    return config
