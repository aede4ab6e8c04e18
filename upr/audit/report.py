"""`audit`: what is wrong with a pool, as figures and as a page. docs/pools.md describes both."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np
from jax.sharding import Mesh

from upr import distributed, files, outputs, recipe, runtime
from upr.audit import duplicates, evidence, page, pilots, share, shortcuts
from upr.audit.duplicates import Duplicate
from upr.config import Config, Prescription, override
from upr.data import datasets
from upr.data.datasets import Datasets
from upr.data.source import Source
from upr.errors import InputError
from upr.pages import Tile
from upr.runs.describe import describe, load_data

FORMAT = 2
REPORT, PAGE = "audit.json", "audit.html"
_SHOWN_CLASSES, _SHOWN_SUSPECTS, _SHOWN_COPIES = 20, 8, 48
_SHOWN_OTHERS, _FOREIGN_RANK = 24, 0.95
_PRETRAINED_LOOK_ALIKES = 0.05


def _shown(data: Datasets, source: Source, row: int) -> tuple[np.ndarray, str]:
    return source.read(np.array([row]), data.frame).upright(0), source.name(row)


def _suspects(data: Datasets, pool: Source, found: evidence.Evidence, by_class: np.ndarray) -> dict[str, list[Tile]]:
    """Those that score above half of the known images, for the classes that have the most."""
    order = np.argsort(-found.pool.score, kind="stable")
    order = order[share.ranks(found.known, found.pool)[order] < 0.5]
    sheets = {}
    for label in np.argsort(-by_class, kind="stable")[:_SHOWN_CLASSES]:
        if len(rows := found.rows[order[found.pool.best[order] == label][:_SHOWN_SUSPECTS]]):
            sheets[data.train.class_names[label]] = [Tile([_shown(data, pool, row)]) for row in rows]
    return sheets


def _the_rest(data: Datasets, pool: Source, found: evidence.Evidence) -> dict[str, list[Tile]]:
    rank, names = share.ranks(found.known, found.pool), data.train.class_names
    kinds = {"doubtful": (rank >= 0.5) & (rank < _FOREIGN_RANK), "foreign": rank >= _FOREIGN_RANK}
    shown = {kind: np.random.RandomState(0).permutation(np.flatnonzero(members)) for kind, members in kinds.items()}
    return {
        kind: [
            Tile([_shown(data, pool, found.rows[i])], f"nearest {names[found.pool.best[i]]}")
            for i in some[:_SHOWN_OTHERS]
        ]
        for kind, some in shown.items()
    }


def _pair(data: Datasets, pool: Source, copy: Duplicate) -> Tile:
    images = [_shown(data, pool, copy.pool_row), _shown(data, getattr(data, copy.split), copy.row)]
    return Tile(images, f"{copy.split}, " + ("exact" if copy.exact else f"similarity {copy.similarity:.2f}"))


def verdict(report: dict[str, Any], *, look_alikes: float) -> str:
    (low, high), estimate, copies = report["interval"], report["in_class_share"], len(report["duplicates"])
    if estimate is None:
        parts = [
            "The audit cannot tell how much of the pool is of the task's own classes. To a model that never saw it, "
            f"about {report['blind_share']:.0%} looks so, yet one that trains on it sets it apart, as it would a pool "
            "from another camera. Give a pool from the source of the labeled images, or label some from its own."
        ]
    else:
        amount = f"about {estimate:.0%} of it ({low:.0%} to {high:.0%}) looks like the task's own classes"
        clean = f"The pool looks clean: {amount}, which look-alikes alone would explain."
        unsafe = f"The pool is not safe to use as it is: {amount}. Train with prescription.clean=auto."
        parts = [clean if estimate < look_alikes else unsafe]
    if copies:
        parts.append(f"Copies of labeled or test images: {copies:,}; prescription.clean=auto drops them.")
    if telling := [cue for cue, auroc in report["shortcuts"].items() if auroc >= shortcuts.TELLING]:
        parts.append(
            f"It can be told from the labeled set by {' or '.join(telling)} alone, which a network may learn in place "
            "of content; add pool images that were taken and stored like the labeled ones."
        )
    return " ".join(parts)


def _measure(config: Config, folder: Path, mesh: Mesh) -> tuple[dict[str, Any], str]:
    """The report and its page."""
    data = load_data(config)
    run, pool = describe(config, data), data.parts("universum")["universum"]
    built = recipe.build(config, len(run.class_names), run.normalization)
    copies, distinct = duplicates.of_labeled(pool, data)
    estimate = blind = share.ShareEstimate(0.0, (0.0, 0.0), np.zeros(len(run.class_names)))
    suspects, the_rest = {}, {}
    held_out, sampled, undecided = 0, 0, False
    if len(distinct):
        others = pool.select(distinct)
        with files.locked(folder):
            own = pilots.Pilots(built, mesh, folder, run.key)
            found = evidence.gather(own, data, others, pilot_steps=config.cleaning.pilot_steps)
        estimate, blind = found.estimates(len(run.class_names))
        if undecided := share.is_contradicted(estimate, blind):
            estimate = dataclasses.replace(blind, interval=(estimate.interval[0], blind.interval[1]))
            found = found._replace(known=found.blind[0], pool=found.blind[1])
        suspects = _suspects(data, others, found, estimate.by_class)
        the_rest = _the_rest(data, others, found)
        held_out, sampled = len(found.correct), len(found.rows)

    rest = len(distinct) / len(pool)
    by_class = rest * estimate.by_class
    for copy in copies:  # A copy of a labeled image is in-class.
        by_class[getattr(data, copy.split).labels[copy.row]] += 1 / len(pool)
    report: dict[str, Any] = {
        "format": FORMAT,
        "pool": pool.spec,
        "pool_images": len(pool),
        "in_class_share": None if undecided else 1 - rest * (1 - estimate.share),
        "blind_share": 1 - rest * (1 - blind.share),
        "interval": [1 - rest * (1 - end) for end in estimate.interval],
        "by_class": dict(zip(run.class_names, by_class.tolist(), strict=True)),
        "held_out_images": held_out,
        "sampled_images": sampled,
        "shortcuts": shortcuts.measure(data.train, pool, data.frame),
        "duplicates": [
            {"pool": pool.name(copy.pool_row), "copy_of": getattr(data, copy.split).name(copy.row), **copy._asdict()}
            for copy in copies
        ],
    }
    look_alikes = _PRETRAINED_LOOK_ALIKES if built.architecture.pretrained else config.cleaning.look_alikes
    report["verdict"] = verdict(report, look_alikes=look_alikes)
    pairs = [_pair(data, pool, copy) for copy in sorted(copies, key=lambda c: -c.similarity)[:_SHOWN_COPIES]]
    return report, page.render(report, suspects, the_rest, pairs)


def audit_pool(config: Config, workdir: str | os.PathLike[str], *, overwrite: bool = False) -> dict[str, Any]:
    """Writes `audit.json` and `audit.html` in `workdir`, and returns the contents of the first."""
    runtime.configure()
    if not config.data.universum:
        raise InputError("data.universum is empty; give the pool to audit with --config.data.universum=SOURCE.")
    config = override(config, {"data.unknown": ""})
    config.prescription = Prescription(keep=config.prescription.keep)  # The default one reads the pool and cleans it.
    folder, mesh = files.local_path(workdir), distributed.make_mesh()
    outputs.guard(folder / REPORT, "audit report", overwrite=overwrite)
    outputs.guard(folder / PAGE, "audit page", overwrite=overwrite)
    config = recipe.checked(config, mesh.size)
    config.data = datasets.settled(config.data)
    report, html = _measure(config, folder, mesh)
    files.write_text(folder / PAGE, html)
    files.write_json(folder / REPORT, report)
    return report
