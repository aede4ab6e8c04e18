"""The kernel head on real photos with few labels, beside an expert's script. docs/photos.md describes the protocol."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageEnhance
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import upr
from benchmarks import harness
from upr import distributed, metrics, recipe, runtime
from upr.data import labels, opening
from upr.data.images import Frame
from upr.data.readers import arrays
from upr.forward import Forward
from upr.kernel import fit, questions
from upr.models import kernel_head
from upr.training import state

DRAWS = range(8)  # Settings were chosen on draws 100 to 107.
DEFAULT = "dinov2_small"
POOLS = {"mixed": ("known", "pooled", "random"), "narrow": ("known", "pooled"), "clean": ("pooled", "random"), "no": ()}
Model = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, float]]  # Features to classes, scores and a threshold.


@functools.cache
def _backbone(name: str, fitting: str) -> Forward:
    config = upr.load_config("photos", {"model.name": name, "data.fit": fitting, "model.landmarks": 1})
    weights: Any = recipe.architecture_of(config).pretrained
    built = recipe.build(config, 2, weights.normalization)
    return Forward(
        built.predictor, state.initial_variables(built, opening.open_source("noise:1")), distributed.make_mesh()
    )


@functools.cache
def _features(name: str, fitting: str, *folders: str) -> np.ndarray:
    return np.concatenate([_backbone(name, fitting).outputs(opening.open_source(each)).features for each in folders])


@functools.cache
def _labels(folder: str) -> np.ndarray:
    return labels.of(opening.open_source(folder))


class Draw(NamedTuple):
    """Rows of a set, which the random pictures follow. In `truth`, k is none of the above."""

    labeled: np.ndarray
    pool: np.ndarray
    test: np.ndarray
    unknown: list[np.ndarray]  # Unseen classes, pooled classes and random pictures.
    truth: np.ndarray
    k: int


def _draw(folder: str, seed: int, count: int = 10, pool: str = "mixed") -> Draw:
    given, random = _labels(folder), np.random.default_rng(seed)
    classes = random.permutation(given.max() + 1)
    k = round(0.6 * len(classes))
    members = [random.permutation(np.flatnonzero(given == label)) for label in classes]
    known, pooled, unseen = (
        members[:k],
        members[k : (len(classes) + k + 1) // 2],
        members[(len(classes) + k + 1) // 2 :],
    )
    others = len(given) + random.permutation(400)

    def part(groups: list[np.ndarray], start: int, stop: int) -> np.ndarray:
        return np.concatenate([group[start:stop] for group in groups])

    kinds = {"known": part(known, 30, 90), "pooled": part(pooled, 0, 70), "random": others[:200]}
    rows = np.concatenate([others[:0], *(kinds[kind] for kind in POOLS[pool])])
    truth = np.append(np.minimum(np.argsort(classes)[given], k), np.full(400, k))
    unknown = [part(unseen, 0, 60), part(pooled, 70, 110), others[200:]]
    return Draw(part(known, 90, 90 + count), rows, part(known, 0, 30), unknown, truth, k)


def _rival(x: np.ndarray, draw: Draw, answers: int = 0) -> Model:
    """Logistic regression on unit features, and the cosine to the nearest labeled photo. Its answers are random."""
    asked = np.random.default_rng(0).permutation(draw.pool)[:answers]
    rows = np.append(draw.labeled, asked[draw.truth[asked] < draw.k])
    bank = metrics.unit(x[rows])
    head = LogisticRegression(C=100, max_iter=2000).fit(bank, draw.truth[rows])
    return lambda z: (head.predict(metrics.unit(z)), (metrics.unit(z) @ bank.T).max(axis=1), np.nan)


def _fitted(images: fit.Images, k: int) -> Any:
    return fit.fit(images, k, keep=0.95)


def _model(found: fit.Fit) -> Model:
    def apply(z: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        logits, score = kernel_head.apply(found.params, metrics.unit(z), np)
        return logits.argmax(axis=1), score, found.threshold

    return apply


def _images(x: np.ndarray, given: np.ndarray, pool: np.ndarray) -> fit.Images:
    all_labels = np.append(given, np.full(len(pool), fit.UNLABELED))
    return fit.Images(np.concatenate([x, pool]), all_labels, all_labels >= 0)


def _ours(x: np.ndarray, draw: Draw, answers: int = 0) -> Model:
    images = _images(x[draw.labeled], draw.truth[draw.labeled], x[draw.pool])
    found, truth = _fitted(images, draw.k), draw.truth[np.append(draw.labeled, draw.pool)]
    for _ in range(answers // 10):
        asked = questions.most_informative(images, found, 10, skipped=np.zeros(len(truth), bool))
        images.labels[asked] = truth[asked]
        found = _fitted(images, draw.k)
    return _model(found)


def _measures(model: Model, x: np.ndarray, draw: Draw) -> list[float]:
    best, known, threshold = model(x[draw.test])
    others = [model(x[rows])[1] for rows in draw.unknown]
    aurocs = [roc_auc_score(np.repeat([1, 0], [len(known), len(each)]), np.append(known, each)) for each in others]
    kept = np.nan if np.isnan(threshold) else np.mean(known >= threshold)
    return [100 * value for value in (np.mean(best != draw.truth[draw.test]), *aurocs, kept)]


def _compare(flags: Any) -> None:
    def row(side: str, name: str, sets: list[str], count: int = 10, pool: str = "mixed", answers: int = 0) -> list[str]:
        make, fitting = (_ours, "squash") if side == "upr" else (_rival, "crop")
        found = []
        for folder in sets:
            x = _features(name, fitting, folder, flags.random)
            draws = (_draw(folder, seed, count, pool) for seed in DRAWS)
            found += [_measures(make(x, draw, answers), x, draw) for draw in draws]
        where = "all" if len(sets) > 1 else Path(sets[0]).name
        return [
            side,
            name,
            where,
            str(count),
            pool,
            str(answers),
            *(f"{value:.1f}" for value in np.mean(found, axis=0)),
        ]

    sets, sides, both = flags.sets, ("rival", "upr"), (DEFAULT, "siglip_base")
    rows = [row(side, name, sets) for name in both for side in sides]
    rows += [row("upr", DEFAULT, sets, pool=pool) for pool in list(POOLS)[1:]]
    rows += [row(side, DEFAULT, sets, count) for count in (3, 50) for side in sides]
    rows += [row(side, DEFAULT, sets, answers=30) for side in sides]
    rows += [row(*who, [each]) for each in sets for who in (("rival", DEFAULT), *(("upr", name) for name in both))]
    headers = ["side", "backbone", "sets", "labels", "pool", "answers", "error", "unseen", "pooled", "random", "kept"]
    harness.show(headers, rows)


def _frames(image: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    """As from a hand-held burst: a little zoom, tilt and change of exposure."""
    frames = []
    for zoom in random.uniform(0.8, 1, 5):
        left, top = len(image) * random.uniform(0, 1 - zoom, 2)
        box = (left, top, left + len(image) * zoom, top + len(image) * zoom)
        frame = (
            Image.fromarray(image).rotate(random.uniform(-3, 3), Image.Resampling.BILINEAR).resize((224, 224), box=box)
        )
        frames.append(np.asarray(ImageEnhance.Brightness(frame).enhance(random.uniform(0.85, 1.15))))
    return frames


def _promises(flags: Any) -> None:
    """On the first set, which needs 400 photos of each class."""
    folder, found = flags.sets[0], []
    x, source = _features(DEFAULT, "squash", folder, flags.random), opening.open_source(folder)
    for seed in DRAWS:
        draw, random = _draw(folder, seed), np.random.default_rng(seed)
        photos = source.read(draw.labeled, Frame(280, squash=True)).canvas
        frames = arrays.from_arrays("frames", np.concatenate([_frames(photo, random) for photo in photos]))
        features = _backbone(DEFAULT, "squash").outputs(frames).features
        burst = _model(_fitted(_images(features, draw.truth[draw.labeled].repeat(5), x[draw.pool]), draw.k))

        classes = [random.permutation(np.flatnonzero(draw.truth == label)) for label in range(3)]
        rows = np.concatenate([classes[0][:15], classes[1][:300], classes[2][:300]])
        best, score, threshold = _model(_fitted(_images(x[rows], draw.truth[rows], x[:0]), 3))(x[classes[0][15:]])
        found.append([_measures(burst, x, draw)[-1], 100 * np.mean(score >= threshold), 100 * np.mean(best == 0)])
    headers = ["kept, from five frames a photo", "kept, of a class of 15 among 300s", "that class's recall"]
    harness.show(headers, [[f"{value:.1f}" for value in np.mean(found, axis=0)]])


def _wrong_labels(flags: Any) -> None:
    from cleanlab.rank import get_label_quality_scores
    from sklearn.model_selection import cross_val_predict

    found = []
    for folder, seed in ((folder, seed) for folder in flags.sets for seed in DRAWS):
        draw, random = _draw(folder, seed, 40), np.random.default_rng(seed)
        x, given = _features(DEFAULT, "squash", folder, flags.random)[draw.labeled], draw.truth[draw.labeled]
        wrong = random.permutation(len(given))[: len(given) // 20]
        given[wrong] = (given[wrong] + random.integers(1, draw.k, len(wrong))) % draw.k
        images = _images(x, given, x[:0])
        ours, _ = questions.suspects(images, _fitted(images, draw.k))
        probabilities = cross_val_predict(
            LogisticRegression(C=100, max_iter=2000), metrics.unit(x), given, method="predict_proba"
        )
        theirs = np.argsort(get_label_quality_scores(given, probabilities))
        found.append([100 * np.isin(wrong, order[: len(given) // 10]).mean() for order in (ours, theirs)])
    harness.show(["wrong labels in the first tenth: upr", "cleanlab"], [[f"{v:.1f}" for v in np.mean(found, axis=0)]])


def run(flags: Any) -> None:
    if not (flags.sets and flags.random):
        print("Skipped: give --sets and --random, as docs/photos.md describes.")
        return
    runtime.configure()
    for part in (_compare, _wrong_labels, _promises):
        part(flags)
