"""`prescription.clean=auto`: sorting a pool, and self-training on its in-class part (Noisy Student, Xie et al.)."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from upr import console, distributed, losses, trees
from upr.audit import duplicates, evidence, share
from upr.audit.pilots import Pilots
from upr.composer import Targets
from upr.config import Cleaning
from upr.data import labels
from upr.data.datasets import Datasets
from upr.data.feeds import TrainingSet
from upr.data.source import Source
from upr.forward import Predictions
from upr.pool import decisions as stored
from upr.pool import sorting
from upr.pool.decisions import Decision, Decisions
from upr.recipe import Recipe
from upr.runs import checkpoints
from upr.runs import folder as run_folder

_TEACHER = "teacher"


class Cleaned(NamedTuple):
    """What to train on and how, the variables to start from if any, and figures for `results.json`."""

    recipe: Recipe
    data: TrainingSet
    initial: Any = None
    summary: dict[str, Any] | None = None


def _sorted_by_teacher(
    pilots: Pilots, settings: Cleaning, data: Datasets, pool: Source, found: evidence.Evidence, in_class: float
) -> tuple[Predictions, np.ndarray]:
    """A longer pilot on all labeled images, against the few pool images that the first found foreign."""
    sample = sorting.decide(found, in_class)
    foreign = found.rows[sample == Decision.FOREIGN]
    own = TrainingSet.of(data.frame, data.train, pool.select(foreign) or None)
    teacher = pilots.train(_TEACHER, own, fraction=settings.teacher_steps, p=settings.teacher_p)
    predictions = pilots.predictions(teacher, pool)
    predictions.score[foreign] = -np.inf  # The first pilot's word stands for the images that the teacher trained on.
    priors = np.bincount(labels.of(data.train), minlength=len(data.train.class_names)) / len(data.train)
    return predictions, sorting.in_proportion(sample, predictions, priors)


def _decide(pilots: Pilots, settings: Cleaning, data: Datasets, pool: Source) -> Decisions:
    recipe = pilots.recipe
    rows = pool.sample_rows(recipe.steps * recipe.batch_size)  # The run could not draw more.
    pool, decisions = pool.select(rows), np.full(len(rows), Decision.DUPLICATE, np.int32)
    _, distinct = duplicates.of_labeled(pool, data)
    if not len(distinct):
        return Decisions(rows, decisions)
    pool = pool.select(distinct)
    found = evidence.gather(pilots, data, pool, pilot_steps=settings.pilot_steps, whole=True)
    sharp, blind = found.estimates(recipe.task.num_classes)
    if share.is_contradicted(sharp, blind):
        decisions[distinct] = Decision.DOUBTFUL
        return Decisions(rows, decisions, blind.share, undecided=True)
    in_class = sharp.share
    needs_teacher = not recipe.architecture.pretrained
    if not needs_teacher:
        order = np.argsort(found.rows)
        predictions, verdicts = trees.take(found.pool, order), sorting.decide(found, in_class)[order]
    elif in_class < settings.look_alikes:
        decisions[distinct] = Decision.FOREIGN
        return Decisions(rows, decisions, in_class)
    else:
        console.say(f"About {in_class:.0%} of the pool looks in-class, so a teacher will sort it.")
        predictions, verdicts = _sorted_by_teacher(pilots, settings, data, pool, found, in_class)
    decisions[distinct] = verdicts
    labeled = trees.take(predictions, verdicts >= 0)
    weights = labeled.probabilities.astype(np.float32) ** (1 / settings.temperature)
    weights /= weights.sum(axis=1, keepdims=True)
    return Decisions(
        rows, decisions, in_class, needs_teacher, classes=labeled.ranking.astype(np.int32), weights=weights
    )


def _student(recipe: Recipe, settings: Cleaning) -> Recipe:
    """A student passes its teacher only if it sees harder views than those that the teacher labelled."""
    size, view = recipe.predictor.frame.side, recipe.view
    shift = max(view.shift, int(size * settings.student_shift))
    cutout = max(view.cutout, int(size * settings.student_cutout))
    recipe = dataclasses.replace(recipe, view=dataclasses.replace(view, shift=shift, cutout=cutout))
    # Every learning rate is lowered: the first one of fastnet's biases would wreck a trained network.
    return recipe.with_optimizer(lr_scale=recipe.optimizer.lr_scale * settings.student_lr_scale)


def _applied(decided: Decisions, recipe: Recipe, data: Datasets, pool: Source) -> tuple[Recipe, TrainingSet]:
    training_set = TrainingSet.of(data.frame, data.train, pool.select(decided.foreign) or None)
    if len(decided.classes):
        images = pool.select(decided.rows[decided.decisions >= 0])
        training_set = training_set.with_pseudo_labeled(images, Targets(decided.classes, decided.weights))
    foreign, distinct = len(decided.foreign), int(np.sum(decided.decisions != Decision.DUPLICATE))
    p = recipe.p if foreign else 0.0
    if 0 < foreign < distinct:
        # A foreign image is drawn no more often than before cleaning, and less often the likelier it is a mistake.
        p *= (1 - decided.share) * foreign / distinct
    return dataclasses.replace(recipe, p=p), training_set


def clean(pilots: Pilots, settings: Cleaning, data: Datasets, pool: Source) -> Cleaned:
    """A run that has begun keeps the decisions that it began with."""
    folder = pilots.folder
    begun = checkpoints.newest(folder, ["variables"]) is not None
    key, decided = stored.read(folder) if begun or (folder / run_folder.DECISIONS).exists() else ("", None)
    has_teacher = not begun and pilots.has(_TEACHER)
    is_current = begun or (decided and key == pilots.key and (has_teacher or not decided.teacher))
    if not distributed.gather(bool(is_current)).all() or not decided:
        console.say("Checking the pool for duplicates and in-class images (prescription.clean=auto).")
        decided = Decisions(**distributed.from_leader(dataclasses.asdict(_decide(pilots, settings, data, pool))))
        if distributed.is_leader():
            decided.write(folder, pilots.key, pool, data.train.class_names)
    if decided.undecided:
        console.say(
            f"Cannot tell how much of the pool is in-class, so none of it is used. About {decided.share:.0%} looks "
            "so, but something else sets it apart, such as its camera; `upr audit` says more."
        )
        is_prescription = pilots.recipe.method in losses.PRESCRIPTIONS
        plain = (
            pilots.recipe.with_prescription("none", 0.0)
            if is_prescription
            else dataclasses.replace(pilots.recipe, p=0.0)
        )
        return Cleaned(plain, TrainingSet.of(data.frame, data.train), None, decided.summary())
    console.say(decided.described(folder))
    recipe, training_set = _applied(decided, pilots.recipe, data, pool)
    if not decided.teacher:
        return Cleaned(recipe, training_set, None, decided.summary())
    console.say("The run goes on from the teacher's weights, at a lower learning rate and with harder views.")
    initial = None if begun else pilots.variables(_TEACHER)
    return Cleaned(_student(recipe, settings), training_set, initial, decided.summary())
