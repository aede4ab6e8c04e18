"""`audit`: what is wrong with a pool, as figures and as a page. docs/pools.md describes both."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from upr import config as configs
from upr import files, runtime
from upr import mesh as meshes
from upr.audit import cleaning, judges, page, share, shortcuts
from upr.audit.duplicates import Duplicate
from upr.config import Config
from upr.data import datasets
from upr.data.datasets import Datasets
from upr.data.source import Source
from upr.errors import InputError
from upr.training import setup, state

FORMAT = 1
FIGURES, PAGE = "audit.json", "audit.html"
_SHOWN_CLASSES, _SHOWN_SUSPECTS, _SHOWN_COPIES = 20, 11, 48


def _shown(data: Datasets, source: Source, row: int) -> tuple[np.ndarray, str]:
    return source.read(np.array([row]), data.frame).upright(0), source.name(row)


def _suspects(
    data: Datasets, pool: Source, evidence: judges.Evidence, by_class: np.ndarray
) -> dict[str, list[page.Tile]]:
    """Those that score above half of the known images, for the classes that have the most."""
    order = np.argsort(-evidence.pool.score, kind="stable")
    order = order[share.ranks(evidence.known, evidence.pool)[order] < 0.5]
    sheets = {}
    for label in np.argsort(-by_class, kind="stable")[:_SHOWN_CLASSES]:
        if len(rows := evidence.rows[order[evidence.pool.best[order] == label][:_SHOWN_SUSPECTS]]):
            sheets[data.train.class_names[label]] = [page.Tile([_shown(data, pool, row)]) for row in rows]
    return sheets


def _pair(data: Datasets, pool: Source, copy: Duplicate) -> page.Tile:
    images = [_shown(data, pool, copy.pool_row), _shown(data, getattr(data, copy.split), copy.row)]
    return page.Tile(images, f"{copy.split}, " + ("exact" if copy.exact else f"similarity {copy.similarity:.2f}"))


def verdict(report: dict[str, Any], *, look_alikes: float) -> str:
    (low, high), estimate, copies = report["interval"], report["in_class_share"], len(report["duplicates"])
    amount = f"about {estimate:.0%} of it ({low:.0%} to {high:.0%}) looks like the task's own classes"
    if estimate < look_alikes:
        parts = [f"The pool looks clean: {amount}, which look-alikes alone would explain."]
    else:
        parts = [f"The pool is not safe to use as it is: {amount}. Train with prescription.clean=auto."]
    if copies:
        parts.append(f"Copies of labeled or test images: {copies:,}; prescription.clean=auto drops them.")
    if telling := [cue for cue, auroc in report["shortcuts"].items() if auroc >= shortcuts.TELLING]:
        parts.append(
            f"It can be told from the labeled set by {' or '.join(telling)} alone, which a network may learn in place "
            "of content; add pool images that were taken and stored like the labeled ones."
        )
    return " ".join(parts)


def audit_pool(config: Config, workdir: str | os.PathLike[str]) -> dict[str, Any]:
    """Writes `audit.json` and `audit.html` in `workdir`, and returns the contents of the first."""
    runtime.configure()
    if not config.data.universum:
        raise InputError("data.universum is empty; give the pool to audit with --config.data.universum=SOURCE.")
    pooled = {"prescription.method": "dustbin", "prescription.p": 0.2, "prescription.clean": "auto", "data.unknown": ""}
    folder, mesh = Path(workdir).expanduser(), meshes.make()
    config = setup.checked(configs.override(config, pooled), mesh)
    data = datasets.load(config)
    pool, run, names = data.parts("universum")["universum"], setup.describe(config, data), data.train.class_names
    copies, kept = cleaning.without_duplicates(data, pool)
    rest, by_class, suspects = len(kept) / len(pool), np.zeros(len(names)), {}
    estimate, counts = share.Estimate(0.0, (0.0, 0.0), by_class), (0, 0)
    with files.locked(folder):
        if rest:
            others = pool.select(kept)
            evidence = cleaning.examine(run, data, others, mesh, folder, whole=False)
            estimate = share.estimate(evidence.known, evidence.pool, len(names))
            suspects = _suspects(data, others, evidence, estimate.by_class)
            counts = len(evidence.correct), len(evidence.rows)
        for copy in copies:  # A copy of a labeled image is in-class.
            by_class[getattr(data, copy.split).labels[copy.row]] += 1 / len(pool)
        report: dict[str, Any] = {
            "format": FORMAT,
            "pool": pool.spec,
            "pool_images": len(pool),
            "in_class_share": 1 - rest * (1 - estimate.share),
            "interval": [1 - rest * (1 - end) for end in estimate.interval],
            "by_class": dict(zip(names, (by_class + rest * estimate.by_class).tolist(), strict=True)),
            "held_out_images": counts[0],
            "sampled_images": counts[1],
            "shortcuts": shortcuts.measure(data.train, pool, data.frame),
            "duplicates": [
                {
                    "pool": pool.name(copy.pool_row),
                    "copy_of": getattr(data, copy.split).name(copy.row),
                    **copy._asdict(),
                }
                for copy in copies
            ],
        }
        report["verdict"] = verdict(report, look_alikes=0.05 if state.weights_place(config) else cleaning.LOOK_ALIKES)
        pairs = [_pair(data, pool, copy) for copy in sorted(copies, key=lambda c: -c.similarity)[:_SHOWN_COPIES]]
        files.write_text(folder / PAGE, page.render(report, suspects, pairs))
        files.write_json(folder / FIGURES, report)
    return report
