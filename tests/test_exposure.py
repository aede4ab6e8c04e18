"""The pieces of Outlier Exposure's recipes. `python -m benchmarks parity` runs them beside the peers' own code."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

import upr
from tests import toys
from upr import objectives
from upr.composer import Batch, Targets
from upr.data import datasets
from upr.models import cifar_resnets
from upr.runs.describe import load_data


def mean_loss(objective, logits, labels):
    pool = jnp.array(labels == 3)
    batch = Batch({}, Targets.hard(labels), pool, None, pool.mean())
    return objective.loss_fn({"main": objectives.Output(jnp.array(logits), None)}, batch, 0)[0].mean()


def mean(values):
    return values.mean() if len(values) else 0.0


@given(st.lists(st.integers(0, 3), min_size=6, max_size=6))
def test_each_kind_of_image_has_its_own_mean_even_if_a_batch_lacks_one(labels):
    labels, logits, task = np.array(labels), 6 * np.random.default_rng(0).normal(size=(6, 3)), objectives.Task(3)
    known, pool = logits[labels < 3], logits[labels == 3]
    usual = mean(logsumexp(known, axis=1) - known[np.arange(len(known)), labels[labels < 3]])
    uniform = mean(logsumexp(pool, axis=1) - pool.mean(axis=1))
    assert mean_loss(objectives.outlier_exposure(task), logits, labels) == pytest.approx(usual + uniform / 2, abs=1e-4)
    margins = mean(np.maximum(0, 4 - logsumexp(known, axis=1)) ** 2) + mean(
        np.maximum(0, logsumexp(pool, axis=1) - 1) ** 2
    )
    found = mean_loss(objectives.energy_margin(task, m_in=-4, m_out=-1), logits, labels)
    assert found == pytest.approx(usual + margins / 10, abs=1e-4)


def test_options_that_are_not_numbers_are_refused(toy, tmp_path, refused):
    flags = toys.flags(toy, tmp_path, prescription__method="energy_margin", prescription__options='{"m_in": "-23"}')
    assert "give energy_margin numbers" in refused(*flags)


def test_fine_tuning_starts_from_a_finished_run_and_knows_what_that_one_saw(trained, toy, tmp_path, refused):
    other_pool = toys.save(tmp_path / "pool.npz", toys.noise(70, 3))
    changes = {"model__weights": trained, "data__universum": other_pool, "optimizer__lr_scale": 1e-6}
    upr.train(toys.config(toy, prescription__method="energy_margin", train__steps=2, **changes), tmp_path / "tuned")
    first, tuned = (upr.load(folder).trained.forward.variables["params"] for folder in (trained, tmp_path / "tuned"))
    np.testing.assert_allclose(tuned["head"]["kernel"], first["head"]["kernel"][:, :3], atol=1e-3)
    np.testing.assert_allclose(tuned["Conv_3"]["kernel"], first["Conv_3"]["kernel"], atol=1e-3)
    assert "trains on" in refused("evaluate", f"--workdir={tmp_path}/tuned", f"--unknown={toy['data.universum']}")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model__width": 0.25}, "whose model.width is 0.0625"),
        ({"prescription__keep": 0.9}, "trained on other labeled images"),
        ({"model__weights": "absent"}, "absent holds no run"),
    ],
)
def test_fine_tuning_refuses_another_network_or_other_labeled_images(trained, toy, tmp_path, changes, cause):
    with pytest.raises(upr.InputError, match=cause):
        upr.train(toys.config(toy, **{"model__weights": trained} | changes), tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_pools_classes_can_be_left_out_by_name(toy, tmp_path):
    pool = toys.save(tmp_path / "pool.npz", *toys.coloured(30, 4))
    kept = load_data(toys.config(toy, data__universum=pool, data__exclude_classes="red, blue")).universum
    assert kept.rows.tolist() == list(range(1, 30, 3))
    for names, cause in (("red, grey", "no class 'grey'"), ("red,green,blue", "every class")):
        with pytest.raises(upr.InputError, match=cause):
            load_data(toys.config(toy, data__universum=pool, data__exclude_classes=names))


@pytest.mark.parametrize("count", [1, 3])
def test_rotated_copies_of_the_labeled_images_join_the_pool(toy, tmp_path, count):
    images, labels = toys.coloured(6, 5, shape=(12, 18))
    changes = {"data__train": toys.save(tmp_path / "wide.npz", images, labels), "data__max_aspect": 1.5}
    config = toys.config(toy, data__rotated_copies=count, **changes)
    data = load_data(config)
    pixels = datasets.with_rotated_copies(data.universum, data.train, config.data).pixels(data.frame)
    added = {pixels.upright(row).tobytes() for row in range(70, len(pixels.length))}
    assert len(added) == len(pixels.length) - 70 == 6 * count
    turned = [[np.rot90(image, turns).tobytes() in added for turns in range(4)] for image in images]
    assert np.sum(turned, axis=0).tolist() == [0, *[2 * count] * 3] and np.sum(turned, axis=1).tolist() == [count] * 6


def test_dropout_zeroes_its_share_and_keeps_the_mean():
    found = np.asarray(cifar_resnets.dropout(jax.random.key(0), 0.3, jnp.ones((301, 333))))
    assert np.mean(found == 0) == pytest.approx(0.3, abs=0.005) and found.mean() == pytest.approx(1, abs=0.01)
