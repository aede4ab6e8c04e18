"""`prescription.clean=auto`: the stage that sorts a pool before the trainer sees it."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jax.sharding import Mesh

from upr import config as configs
from upr import console, files
from upr import mesh as meshes
from upr.audit import duplicates, judges, share, sorting
from upr.audit.sorting import Decision
from upr.data import labels
from upr.data.datasets import Datasets, SoftLabels
from upr.data.source import Source
from upr.errors import InputError
from upr.training import run as runs
from upr.training import state
from upr.training.run import Run

FORMAT = 1
LOOK_ALIKES = 0.12  # A short run from scratch reads up to about this share in a clean pool.
_TEMPERATURE = 0.5


@dataclasses.dataclass(frozen=True)
class Cleaning:
    """For some `rows` of the pool, a class or a `Decision`; and for those with a class, the model's soft label.

    `share` is of the pool without its duplicates. `teacher` names the judge whose weights the run goes on from.
    """

    rows: np.ndarray
    decisions: np.ndarray
    share: float = 0.0
    teacher: str = ""
    classes: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 1), np.int32))
    weights: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 1), np.float32))

    def figures(self) -> dict[str, Any]:
        counts = {f"pool_{kind.name.lower()}": int(np.sum(self.decisions == kind)) for kind in Decision}
        return {"in_class_share": self.share, **counts, "pool_model_labelled": len(self.classes)}

    def applied(self, data: Datasets, pool: Source) -> Datasets:
        foreign = self.rows[self.decisions == Decision.FOREIGN]
        # A foreign image is drawn no more often than before cleaning, and less often the likelier it is a mistake.
        sorted_out = int(np.sum(self.decisions != Decision.DUPLICATE)) - len(foreign)
        p_factor = (1 - self.share) * len(foreign) / (len(foreign) + sorted_out) if sorted_out else 1.0
        adopted = dataclasses.replace(
            pool.select(self.rows[self.decisions >= 0]), labels=self.classes[:, 0], class_names=data.train.class_names
        )
        return dataclasses.replace(
            data,
            universum=pool.select(foreign) or None,
            p_factor=p_factor,
            adopted=adopted or None,
            soft_labels=SoftLabels(self.classes, self.weights) if adopted else None,
        )


def without_duplicates(data: Datasets, pool: Source) -> tuple[list[duplicates.Duplicate], np.ndarray]:
    """The pool's copies of labeled images, and its other rows."""
    copies = duplicates.find(pool, data.parts("train", "validation", "test"), data.frame)
    return copies, np.delete(np.arange(len(pool)), [copy.pool_row for copy in copies])


def examine(run: Run, data: Datasets, pool: Source, mesh: Mesh, folder: Path, *, whole: bool) -> judges.Evidence:
    """With `whole`, a judge that can score every image at no risk does so."""
    if state.weights_place(run.config):
        return judges.pretrained(run, data, pool, whole=whole)
    return judges.probe(run, data, pool, mesh, folder)


def _decide(run: Run, data: Datasets, pool: Source, mesh: Mesh, folder: Path) -> Cleaning:
    train = run.config.train
    rows = pool.sample_rows(train.steps * train.batch_size)  # The run could not draw more.
    pool = pool.select(rows)
    decisions, (_, kept) = np.full(len(rows), Decision.DUPLICATE, np.int32), without_duplicates(data, pool)
    if not len(kept):
        return Cleaning(rows, decisions)
    pool = pool.select(kept)
    evidence = examine(run, data, pool, mesh, folder, whole=True)
    estimate = share.estimate(evidence.known, evidence.pool, len(run.class_names)).share
    if state.weights_place(run.config):
        order, teacher = np.argsort(evidence.rows), ""
        scores, verdicts = evidence.pool.take(order), sorting.decide(evidence, estimate)[order]
    elif estimate < LOOK_ALIKES:
        decisions[kept] = Decision.FOREIGN
        return Cleaning(rows, decisions, estimate)
    else:
        console.say(f"About {estimate:.0%} of the pool looks in-class, so a teacher will sort it.")
        sample = sorting.decide(evidence, estimate)
        seen = evidence.rows[sample == Decision.FOREIGN]
        scores, teacher = judges.teacher(run, data, pool, mesh, folder, seen=seen)
        scores.score[seen] = -np.inf  # The probe's word stands for the images that the teacher trained on.
        priors = np.bincount(labels.of(data.train), minlength=len(run.class_names)) / len(data.train)
        verdicts = sorting.in_proportion(sample, scores, priors)
    decisions[kept], adopted = verdicts, scores.take(verdicts >= 0)
    weights = adopted.probabilities.astype(np.float32) ** (1 / _TEMPERATURE)
    return Cleaning(
        rows, decisions, estimate, teacher, adopted.ranking.astype(np.int32), weights / weights.sum(axis=1)[:, None]
    )


def _listed(cleaning: Cleaning, pool: Source, class_names: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    weights = iter(cleaning.weights[:, 0].tolist())
    for row, decision in zip(cleaning.rows.tolist(), cleaning.decisions.tolist(), strict=True):
        if decision >= 0:
            yield pool.name(row), "model-labelled", class_names[decision], f"{next(weights):.3f}"
        else:
            yield pool.name(row), Decision(decision).name.lower(), "", ""


def _write(folder: Path, run: Run, cleaning: Cleaning, pool: Source) -> None:
    files.write_csv(
        folder / runs.DECISIONS_LIST, ("path", "decision", "label", "weight"), _listed(cleaning, pool, run.class_names)
    )
    with files.replacing(folder / runs.DECISIONS) as temporary:
        np.savez_compressed(temporary, format=FORMAT, stamp=run.stamp, **dataclasses.asdict(cleaning))


def _read(folder: Path) -> tuple[str, Cleaning]:
    path = folder / runs.DECISIONS
    if not path.exists():
        raise InputError(f"{path} is missing, and the run cannot go on without it; restore it, or use a new folder.")
    with files.stored(path), path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        files.check_format(path, int(arrays["format"]), FORMAT)
        stored: dict[str, Any] = {field.name: arrays[field.name] for field in dataclasses.fields(Cleaning)}
        return str(arrays["stamp"]), Cleaning(**stored | {name: stored[name].item() for name in ("share", "teacher")})


class Start(NamedTuple):
    """What the trainer gets, and figures for `results.json`."""

    run: Run
    data: Datasets
    variables: Any
    figures: dict[str, Any]


def _as_student(run: Run) -> Run:
    """A student passes its teacher only if it sees harder views than those that the teacher labelled."""
    side, augmentation = run.config.data.size, run.config.augmentation
    changes = {
        "train.pace": run.config.train.pace / 3,  # All rates: the biases' first one would wreck a trained network.
        "augmentation.shift": max(augmentation.shift, side // 8),
        "augmentation.cutout": max(augmentation.cutout, side // 3),
    }
    return dataclasses.replace(run, config=configs.override(run.config, changes))


def _is_decided(run: Run, folder: Path) -> bool:
    if not (folder / runs.DECISIONS).exists():
        return False
    stamp, cleaning = _read(folder)
    return stamp == run.stamp and (not cleaning.teacher or judges.is_kept(folder, cleaning.teacher))


def start(run: Run, data: Datasets, mesh: Mesh, folder: Path) -> Start:
    """Sorts the pool, if the config asks for that. A run that has begun keeps the decisions that it began with."""
    if not (run.config.prescription.cleans and (pool := data.universum)):
        return Start(run, data, None, {})
    begun = runs.saved_steps(folder)
    decided = begun or _is_decided(run, folder)
    meshes.gather(0)  # Every host has looked before one writes.
    if not decided:
        console.say("Checking the pool for duplicates and in-class images (prescription.clean=auto).")
        found = _decide(run, data, pool, mesh, folder)
        if meshes.is_leader():
            _write(folder, run, found, pool)
        meshes.gather(0)  # All hosts take the leader's decisions.
    cleaning, variables = _read(folder)[1], None
    summary = (
        "The pool looks {in_class_share:.0%} in-class. Prescribed none of the above: {pool_foreign:,}; model-labelled: "
        "{pool_model_labelled:,}; left out: {pool_doubtful:,} doubtful, {pool_duplicate:,} duplicates."
    )
    console.say(f"{summary.format_map(cleaning.figures())} {folder / runs.DECISIONS_LIST} lists them.")
    if cleaning.teacher:
        console.say("The run goes on from the teacher's weights, at a third of the rate and with harder views.")
        run, variables = _as_student(run), None if begun else judges.weights(run, mesh, folder, cleaning.teacher)
    return Start(run, cleaning.applied(data, pool), variables, cleaning.figures())
