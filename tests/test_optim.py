import shutil

import jax
import numpy as np
import optax
import pytest

import upr
from tests import toys
from upr import optim

PARAMS = {"layer": {"kernel": np.float32([[3, 0], [0, 4]])}, "head": {"kernel": np.float32([[1, 2]])}}
GRADIENTS = {"layer": {"kernel": np.float32([[0.3, 0], [0, 0]])}, "head": {"kernel": np.float32([[0, 0.4]])}}


def optimizer(name="sgd", **settings):
    return optim.Optimizer(optim.OPTIMIZERS[name], **{"steps": 10, "batch_size": 2, "learning_rate": 0.1} | settings)


def first_update(name="sgd", gradients=GRADIENTS, **settings):
    tx = optimizer(name, **settings).build()
    updates, _ = tx.update(gradients, tx.init(PARAMS), PARAMS)
    return updates["layer"]["kernel"], updates["head"]["kernel"]


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({"schedule": "linear"}, {0: 1, 5: 0.5, 10: 0}),
        ({"schedule": "cosine", "steps": 12}, {0: 1, 4: 0.75, 6: 0.5, 12: 0}),
        ({"schedule": "halving", "halve_every": 3}, {2: 1, 3: 0.5, 6: 0.25}),
        ({"schedule": "constant", "lr_scale": 0.5}, {0: 0.5, 10: 0.5}),
        ({"warmup_steps": 4}, {0: 0.2, 2: 0.6, 4: 1, 7: 0.5, 10: 0}),
    ],
)
def test_schedules_by_hand(settings, rates):
    schedule = optimizer(**settings).lr_schedule(1.0)
    assert {step: float(schedule(step)) for step in rates} == pytest.approx(rates, abs=1e-6)


def test_decay_clipping_and_groups_by_hand():
    np.testing.assert_allclose(first_update(weight_decay=0.5)[1], [[-0.05, -0.14]], rtol=1e-6)
    np.testing.assert_allclose(first_update("adamw", weight_decay=0.5)[1], [[-0.05, -0.2]], rtol=1e-5)
    np.testing.assert_allclose(first_update(clip_norm=0.05)[1], [[0, -0.004]], rtol=1e-6)
    np.testing.assert_allclose(first_update(options=(("nesterov", True),))[1], [[0, -0.076]], rtol=1e-6)
    layer, head = first_update(backbone_lr_scale=0.1)
    np.testing.assert_allclose([layer[0, 0], head[0, 1]], [-0.003, -0.04], rtol=1e-6)
    assert not first_update(weight_decay=0.5, fixed=("layer",))[0].any()


def test_muon_orthogonalises_by_three_newton_schulz_steps_and_holds_the_norm():
    singular = np.array([0.6, 0.8])
    gradients = GRADIENTS | {"layer": {"kernel": np.float32(np.diag(5 * singular))}}
    for _ in range(3):
        singular = 3.4445 * singular - 4.775 * singular**3 + 2.0315 * singular**5
    kernel = PARAMS["layer"]["kernel"]
    expected = kernel * np.sqrt(2) / 5 - 0.1 * np.diag(singular)
    np.testing.assert_allclose(kernel + first_update("muon", gradients)[0], expected, atol=1e-4)


@pytest.mark.parametrize("name", optim.OPTIMIZERS)
def test_every_optimiser_descends(name):
    assert first_update(name)[1][0, 1] < 0


def test_the_average_is_of_the_steps_weights(toy):
    with toys.trainer(toys.config(toy, optimizer__ema_decay=0.5, **toys.PAPER), 1) as trainer:
        history = []
        for _ in range(3):
            trainer.advance(1)
            history.append(toys.flat(trainer.state.variables))
        expected = np.average(history, axis=0, weights=[1, 2, 4])
        np.testing.assert_allclose(toys.flat(trainer.forward().variables), expected, atol=1e-6)
        assert np.abs(expected - history[-1]).max() > 1e-4


def test_an_average_and_states_of_any_width_are_saved_and_resumed(toy, tmp_path, monkeypatch):
    def guarded(settings):  # Its state has a bool, and bfloat16 arrays of an odd length.
        return optax.apply_if_finite(optax.adamw(0.01, mu_dtype="bfloat16"), 3)

    monkeypatch.setitem(optim.OPTIMIZERS, "guarded", guarded)
    config = toys.config(
        toy, optimizer__name="guarded", optimizer__ema_decay=0.9, prescription__method="uniform", **toys.PAPER
    )
    upr.train(config, tmp_path, devices=jax.devices()[:1])
    weights = toys.weights(tmp_path)
    shutil.rmtree(tmp_path / "checkpoints/40")
    (tmp_path / "results.json").unlink()
    assert upr.train(config, tmp_path, devices=jax.devices()[:1])["resumed_from"] == 20
    np.testing.assert_array_equal(toys.weights(tmp_path), weights)
