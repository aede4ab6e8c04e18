import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.toys import REFERENCE
from upr import losses


@pytest.mark.parametrize(("x64", "tolerance"), [(False, 1e-5), (True, 1e-10)])
def test_losses_and_gradients_match_the_reference(x64, tolerance):
    with jax.enable_x64(x64):
        for case in REFERENCE["losses"]:
            method = losses.PRESCRIPTIONS[case["method"].replace("baseline", "none")](case.get("tau", 0.0))
            k = len(case["logits"]) - method.extra_outputs
            label = jnp.array(k if case["label"] is None else case["label"])
            loss, gradient = jax.value_and_grad(method.loss)(jnp.array(case["logits"]), label)
            np.testing.assert_allclose(loss, case["loss"], rtol=tolerance, atol=tolerance, err_msg=str(case))
            np.testing.assert_allclose(gradient, case["grad"], rtol=tolerance, atol=tolerance, err_msg=str(case))


@pytest.mark.parametrize("name", losses.PRESCRIPTIONS)
def test_losses_are_float32_per_example_and_nan_out_of_range(name):
    loss = losses.PRESCRIPTIONS[name](0.3).loss(jnp.zeros((1, 3, 4), jnp.bfloat16), jnp.array([[0, -1, 5]]))
    assert loss.dtype == jnp.float32
    assert np.isnan(loss).tolist() == [[False, True, True]]


@given(st.sampled_from(list(losses.PRESCRIPTIONS)), st.lists(st.floats(-20, 20), min_size=4, max_size=4))
def test_smoothing_is_the_mean_loss_over_the_real_classes(name, values):
    method, logits = losses.PRESCRIPTIONS[name](1.5), jnp.array(values)
    k = 4 - method.extra_outputs
    each = method.loss(jnp.tile(logits, (k, 1)), jnp.arange(k))
    np.testing.assert_allclose(each[1] + losses.smoothing(logits[:k], jnp.array(1)), each.mean(), atol=1e-4)
    assert losses.smoothing(logits[:k], jnp.array(k)) == 0


@pytest.mark.parametrize("name", ["dustbin", "background"])
def test_the_score_is_the_log_odds_of_a_known_class(name):
    method, logits = losses.PRESCRIPTIONS[name](1.5), jnp.array([0.5, -1.0, 2.0])
    none_of_the_above = np.exp(-method.loss(logits, jnp.array(3 - method.extra_outputs)))
    np.testing.assert_allclose(jax.nn.sigmoid(method.score(logits)), 1 - none_of_the_above, rtol=1e-5)


def test_max_probability_still_ranks_where_the_probability_rounds_to_one():
    np.testing.assert_allclose(losses.max_probability(jnp.array([[40.0, 0.0], [0.0, 50.0], [1.0, 1.0]])), [40, 50, 0])
