"""The kernel head, on features that stand for clusters of pictures."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from upr import metrics
from upr.kernel import fit, graph, questions
from upr.kernel.ridge import Ridge
from upr.models import kernel_head

CENTRES = np.random.default_rng(0).normal(size=(8, 48))


def cluster(label, count, random, spread=0.9):
    return CENTRES[label] + spread * random.normal(size=(count, 48))


def images(random, counts, pool=(), **options):
    labeled = [cluster(label, count, random, **options) for label, count in enumerate(counts)]
    unlabeled = [cluster(label, 60, random, **options) for label in pool]
    labels = np.append(np.repeat(range(len(counts)), counts), np.full(60 * len(pool), fit.UNLABELED))
    return fit.Images(np.concatenate(labeled + unlabeled), labels, labels >= 0)


def kept(found, x):
    return np.mean(kernel_head.apply(found.params, metrics.unit(x), np)[1] >= found.threshold)


@settings(max_examples=10)
@given(st.integers(0, 1000), st.integers(3, 30))
def test_ridge_is_the_textbook_solution_and_a_part_can_be_taken_away(seed, count):
    random = np.random.default_rng(seed)
    x, weights, targets = (
        metrics.unit(random.normal(size=(count, 20))),
        random.uniform(1, 9, count),
        random.random((count, 2)),
    )
    ridge = Ridge(x, 2.0)
    gram = ridge.gram(x, weights) - ridge.gram(x[:2], weights[:2])
    found = ridge.predict(ridge.solve(gram, x[2:], (weights[:, None] * targets)[2:]), x)
    similarities = np.exp(2 * (x @ x[2:].T - 1)) - np.exp(-2)
    expected = similarities @ np.linalg.solve(similarities[2:] + np.diag(1 / weights[2:]), targets[2:])
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("pool", [(), (0, 1, 2, 3), (3,)], ids=["no pool", "mixed", "clean"])
def test_it_keeps_known_images_and_rejects_far_ones_with_any_pool(pool):
    random = np.random.default_rng(0)
    fits = [fit.fit(images(random, [10] * 3, pool), 3, keep=0.95) for _ in range(8)]
    assert np.mean([kept(found, cluster(label, 100, random)) for found in fits for label in range(3)]) > 0.93
    assert np.mean([kept(found, random.normal(size=(100, 48))) for found in fits]) < 0.02
    assert all(found.held_out.sum() == 30 and found.keep == 0.95 for found in fits)


def test_look_alikes_in_the_pool_are_rejected_more_for_it_and_not_taught_as_known():
    random = np.random.default_rng(1)
    alike = 0.8 * CENTRES[0] + 0.6 * CENTRES[5] + 0.6 * random.normal(size=(300, 48))
    plain = images(random, [20] * 3, (0, 1, 2), spread=0.6)
    extra = fit.Images(alike[:150], np.full(150, fit.UNLABELED), np.zeros(150, bool))
    found = fit.fit(fit.Images(*map(np.concatenate, zip(plain, extra, strict=True))), 3, keep=0.9)
    assert np.mean(found.rank[-150:] >= fit.SURE_RANK) < 0.05 < 0.4 < np.mean(found.rank[60:-150] >= fit.SURE_RANK)
    assert kept(found, alike[150:]) <= kept(fit.fit(plain, 3, keep=0.9), alike[150:]) and kept(found, alike[150:]) < 0.1


def test_near_copies_stay_in_one_fold_so_the_error_and_the_threshold_are_true():
    random = np.random.default_rng(0)
    photos = images(random, [12] * 3, spread=3)
    frames = photos.features.repeat(5, axis=0) + 0.4 * random.normal(size=(180, 48))
    found = fit.fit(fit.Images(frames, photos.labels.repeat(5), np.ones(180, bool)), 3, keep=0.95)
    np.testing.assert_array_equal(found.original, np.arange(180) // 5 * 5)
    assert found.held_out.sum() == 36 and np.mean(found.logits.argmax(axis=1) != photos.labels.repeat(5)) > 0.1
    assert kept(found, cluster(0, 300, random, 3)) > 0.85


def test_densely_sampled_classes_are_not_taken_for_copies_of_one_picture():
    """Twelve arcs of a circle. Within each, every picture is very near the next."""
    arcs = np.arange(1200) // 100
    angles = 2 * np.pi * (arcs + 0.8 * np.random.default_rng(0).random(1200)) / 12
    x = np.column_stack([np.cos(angles), np.sin(angles)])
    first = graph.copy_groups(x, 0.002)
    assert np.abs(angles - angles[first]).max() < 0.09 and 36 <= len(np.unique(first)) < 100


def test_many_features_that_point_almost_one_way_can_be_fitted():
    random, labels = np.random.default_rng(0), np.arange(1500) % 3
    x = (3 * np.eye(10)[labels] + random.normal(size=(1500, 10))) @ random.normal(size=(10, 384))
    found = fit.fit(fit.Images(x + 30 * random.normal(size=384), labels, labels >= 0), 3, keep=0.95)
    assert np.mean(found.logits.argmax(axis=1) == labels) > 0.9


def test_a_rare_class_is_recalled_and_kept():
    random = np.random.default_rng(0)
    fits = [fit.fit(images(random, [15, 300, 300], spread=1.6), 3, keep=0.95) for _ in range(4)]
    rare = cluster(0, 300, random, 1.6)
    recalls = [
        np.mean(kernel_head.apply(found.params, metrics.unit(rare), np)[0].argmax(axis=1) == 0) for found in fits
    ]
    assert np.mean(recalls) > 0.8 and np.mean([kept(found, rare) for found in fits]) > 0.85


def test_few_landmarks_one_class_and_too_few_labels():
    random = np.random.default_rng(0)
    found = fit.fit(images(random, [200], (0, 1)), 1, keep=0.95, most_landmarks=64)
    assert len(found.params["landmarks"]) == 64
    assert kept(found, cluster(0, 300, random)) > 0.9 > 0.02 > kept(found, cluster(1, 300, random))
    assert fit.fit(images(random, [3] * 3), 3, keep=0.95).keep == 0.9
    assert fit.fit(images(random, [1, 1]), 2, keep=0.95) is None


def test_wrong_labels_come_first_and_questions_go_to_what_is_in_doubt():
    random = np.random.default_rng(0)
    given = images(random, [20] * 3, (0, 1, 2))
    given.labels[[3, 25]] = 2
    found = fit.fit(given, 3, keep=0.95)
    assert set(questions.suspects(given, found)[0][:2]) == {3, 25}
    found.logits[:] = 100 * np.eye(3)[0]
    found.logits[180:] = 0  # Only the last class's pool images are in doubt.
    skipped = np.zeros(240, bool)
    asked = questions.most_informative(given, found, 5, skipped=skipped)
    assert len(set(asked)) == 5 and asked.min() >= 60 and asked[0] >= 180
    skipped[asked] = True
    assert not set(asked) & set(questions.most_informative(given, found, 5, skipped=skipped))


def test_errors_have_wilsons_intervals_and_a_row_for_each_class():
    truth = np.repeat([0, 1], [90, 10])
    found = metrics.errors(truth, np.append(np.zeros(99, int), 1), truth == 0, ("many", "few"))
    assert (found["test_errors"], found["balanced_error"]) == (9, 45)
    assert [(row["class"], row["errors"], row["kept"]) for row in found["by_class"]] == [("many", 0, 90), ("few", 9, 0)]
    assert found["by_class"][1]["interval"] == pytest.approx([59.58, 98.21], abs=0.01)
