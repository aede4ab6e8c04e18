import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from upr import runtime
from upr.models import gpu, layers, pooling
from upr.models.cpu import convolution as cpu_convolution
from upr.models.cpu import winograd
from upr.models.cpu.convolution import DIRECT, Algorithm
from upr.models.cpu.layout import pixels_first


def relative_errors(shape, kernel_size, *, channels=(5, 4), algorithm=None, ours=None, **options):
    """Of the output without and with a gradient, and of both gradients, against `lax.conv` in float32."""
    random = np.random.default_rng(0)
    x, kernel = random.normal(size=(3, *shape, channels[0])), random.normal(size=(kernel_size, kernel_size, *channels))

    def everything(function, x, kernel):
        y, pull = jax.vjp(functools.partial(function, **options), x, kernel)
        return function(x, kernel, **options), y, *pull(jnp.cos(jnp.arange(y.size, dtype=jnp.float32)).reshape(y.shape))

    ours = ours or functools.partial(cpu_convolution.correlate, algorithm=algorithm)
    found, expected = runtime.jit(lambda *a: (everything(ours, *a), everything(layers.native_correlate, *a)))(x, kernel)
    assert [a.shape for a in found] == [a.shape for a in expected]
    return [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(found, expected, strict=True)]


@pytest.mark.parametrize(
    ("kernel_size", "tile"), [(2, 7), (2, 8), *((3, tile) for tile in range(1, 8)), (5, 1), (5, 2), (5, 4), (5, 5)]
)
def test_every_tile_matches_lax_conv(kernel_size, tile):
    assert max(relative_errors((9, 7), kernel_size, padding=(1, 1), algorithm=Algorithm(tile))) < 2e-5


@pytest.mark.parametrize(("kernel_size", "tile"), [(3, 1), (3, 2), (3, 4), (5, 2)])
def test_bfloat16_stays_within_a_few_roundings(kernel_size, tile):
    errors = relative_errors((8, 8), kernel_size, padding=(1, 1), algorithm=Algorithm(tile, jnp.bfloat16))
    assert 1e-4 < min(errors) <= max(errors) < 0.03


@pytest.mark.parametrize("channels", [(3, 8), (8, 8), (8, 20)])
def test_the_direct_path_matches_lax_conv_however_it_folds_columns(channels):
    assert max(relative_errors((9, 12), 3, channels=channels, padding=(1, 0), algorithm=Algorithm(DIRECT))) < 2e-6
    assert (
        max(relative_errors((20, 21), 7, channels=channels, stride=2, padding=(3, 3), algorithm=Algorithm(DIRECT)))
        < 2e-6
    )


@pytest.mark.parametrize(("shape", "kernel_size", "stride"), [((2, 2), 3, 1), ((2, 7), 3, 2), ((5, 6), 3, 1)])
def test_the_gpus_path_matches_lax_conv_on_maps_smaller_and_larger_than_the_kernel(shape, kernel_size, stride):
    assert max(relative_errors(shape, kernel_size, stride=stride, padding=(1, 1), ours=gpu.correlate)) < 2e-6


def test_a_resnets_first_layer_matches_lax_conv_by_the_chosen_path():
    assert max(relative_errors((20, 21), 7, channels=(3, 8), stride=2, padding=(3, 3))) < 2e-5


def test_a_batch_in_parts_matches_lax_conv():
    assert max(relative_errors((9, 7), 3, padding=(1, 1), algorithm=Algorithm(4, parts=3))) < 2e-5


def test_a_padded_pair_of_pixels_needs_nine_products():
    assert len(winograd.PADDED_PAIR.kernel) ** 2 == 9
    assert max(relative_errors((2, 2), 3, padding=(1, 1), algorithm=Algorithm(2))) < 1e-6


@settings(max_examples=12)
@given(st.data(), st.sampled_from([1, 2, 3, 5, 7]), st.integers(1, 2), st.tuples(st.integers(0, 3), st.integers(0, 3)))
def test_any_geometry_matches_lax_conv(data, kernel_size, stride, padding):
    padding = tuple(min(pad, kernel_size - 1) for pad in padding)
    side = st.integers(max(1, kernel_size - sum(padding)), 10)
    assert max(relative_errors(data.draw(st.tuples(side, side)), kernel_size, stride=stride, padding=padding)) < 2e-5


@pytest.mark.parametrize(("kernel_size", "tile", "products"), [(3, 4, 9), (3, 6, 13), (7, 2, 9)])
def test_a_stride_of_two_matches_lax_conv_with_fewer_products(kernel_size, tile, products):
    assert len(winograd.strided(tile, kernel_size, 2).kernel) == products < tile * kernel_size
    assert max(relative_errors((15, 10), kernel_size, stride=2, padding=(1, 1), algorithm=Algorithm(tile))) < 2e-5


@pytest.mark.parametrize("pool", [functools.partial(pixels_first, pooling.max_pool), pooling.max_pool_batch_first])
def test_max_pool_matches_reduce_window_even_on_ties(pool):
    x = jnp.asarray(np.random.default_rng(0).integers(0, 3, (2, 5, 6, 3)), jnp.float32)
    found, pull = jax.vjp(pool, x)
    window = (1, 2, 2, 1)
    expected, reference = jax.vjp(lambda x: jax.lax.reduce_window(x, -np.inf, jax.lax.max, window, window, "VALID"), x)
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(pull(found + 1), reference(found + 1))
