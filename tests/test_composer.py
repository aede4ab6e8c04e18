import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import stats

from tests import toys
from upr import augment, plan
from upr.augment import View
from upr.composer import Composer, Pools, Position
from upr.data.images import Frame
from upr.data.readers import arrays
from upr.pixels import Normalization, Pixels

RAW = Normalization((0.0,) * 3, (1.0,) * 3)
STILL = View()


@functools.partial(jax.jit, static_argnums=(3, 4))
def planned(seed, p, sizes, steps=2000, batch_size=32):
    def advance(seen, step):
        rows = plan.plan(seed, p, jnp.array(sizes), step, seen, batch_size=batch_size)
        return seen + rows.universum.sum(), rows

    return jax.lax.scan(advance, 0, jnp.arange(steps))[1]


def pixels_of(images, frame):
    return arrays.from_arrays("test", images).pixels(frame)


@pytest.mark.parametrize("p", [0.05, 0.2, 0.7])
def test_the_universums_share_is_binomial(p):
    coins = np.asarray(planned(0, p, (100, 50)).universum)
    edges = np.unique([-1, *stats.binom.ppf([0.05, 0.2, 0.4, 0.6, 0.8, 0.95], 32, p), 32])
    observed = np.histogram(coins.sum(axis=1), edges + 0.5)[0]
    assert stats.chisquare(observed, len(coins) * np.diff(stats.binom.cdf(edges, 32, p))).pvalue > 0.001
    assert stats.chisquare(coins.sum(axis=0)).pvalue > 0.001  # No slot is special.


def test_p_of_zero_never_draws():
    assert not planned(0, 0.0, (100, 1)).universum.any()


@given(st.integers(0, 2**31 - 1), st.floats(0.1, 0.9), st.integers(1, 700), st.integers(1, 700))
def test_each_epoch_of_each_pool_is_a_permutation(seed, p, labeled, pool):
    universum, row, epoch = map(np.ravel, planned(seed, p, (labeled, pool)))
    for chosen, size in ((~universum, labeled), (universum, pool)):
        epochs = row[chosen][: chosen.sum() // size * size].reshape(-1, size)
        assert len(epochs) > 1
        np.testing.assert_array_equal(np.sort(epochs), np.broadcast_to(np.arange(size), epochs.shape))
        np.testing.assert_array_equal(epoch[chosen], np.arange(chosen.sum()) // size)
        assert size < 20 or len(np.unique(epochs, axis=0)) == len(epochs)


def test_the_shuffle_is_uniform_over_orders_and_spreads_over_a_huge_pool():
    key = jax.random.key(0)
    orders = plan.permuted(key, jnp.arange(6000)[:, None], jnp.tile(jnp.arange(5), (6000, 1)), 5)
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 120 and stats.chisquare(counts).pvalue > 0.001
    rows = np.asarray(plan.permuted(key, 0, jnp.arange(5000), 79_302_017))
    assert len(set(rows.tolist())) == 5000 and stats.kstest(rows / 79_302_017, "uniform").pvalue > 0.001


def batch_of(images, labeled, views, *, p=0.0, step=0, slots=slice(None), batch_size=16):
    pools = Pools.from_arrays(
        images[:labeled], np.arange(labeled), images[min(labeled, len(images) - 1) :], p=p, seed=3
    )
    composer = Composer(batch_size, labeled, images.shape[1], RAW, tuple(views.items()))
    next_batch = jax.jit(Composer.next_batch, static_argnums=0)
    return jax.device_get(next_batch(composer, pools, Position(step), np.arange(batch_size)[slots]))


def composed(images, labeled, view, **options):
    batch, _ = batch_of(images, labeled, {"main": view}, **options)
    return batch.inputs["main"].round(2), batch.labels


def cropped(pixels, crop, size):
    return 255 * augment.crop_and_resize(pixels.take(0), crop, size=size, fill=np.zeros(3))


def test_each_view_has_its_own_randomness_and_the_position_follows_the_universum():
    images, view = toys.noise(30, 0), View("random", shift=2)
    views = {"main": view, "again": view, "inverted": View(ops=(lambda key, image: 1 - image,))}
    batch, position = batch_of(images, 20, views, p=0.4, step=5)
    np.testing.assert_allclose(batch.inputs["main"], composed(images, 20, view, p=0.4, step=5)[0], atol=0.01)
    assert np.abs(batch.inputs["main"] - batch.inputs["again"]).mean() > 30
    np.testing.assert_allclose(batch.inputs["inverted"], 255 - images[batch.row + 20 * batch.universum], atol=0.01)
    assert position == (6, batch.universum.sum()) and batch.universum_fraction == batch.universum.mean() > 0


@pytest.mark.parametrize("name", augment.OPS)
def test_an_op_changes_each_slot_in_its_own_way_and_stays_in_range(name):
    image = toys.coloured(1, 0)[0]
    inputs, _ = composed(image, 1, View(ops=(augment.OPS[name],)), batch_size=50)
    assert len(np.unique(inputs, axis=0)) > 1 and 0 <= inputs.min() < inputs.max() <= 255


def test_a_slot_gets_its_own_label_or_none_of_the_above():
    images = np.broadcast_to(np.arange(30, dtype=np.uint8)[:, None, None, None], (30, 4, 4, 3))
    inputs, labels = composed(images, 20, STILL, p=0.5)
    assert 0 < np.sum(labels == 20) < 16
    np.testing.assert_array_equal(labels, np.minimum(inputs[:, 0, 0, 0], 20))


def test_four_devices_compose_the_rows_that_one_does():
    arguments = (toys.noise(30, 0), 20, View("random", 1.2, shift=1, ops=(augment.color_jitter,)))
    parts = [composed(*arguments, p=0.3, step=5, slots=slice(4 * i, 4 * i + 4)) for i in range(4)]
    for part, whole in zip(zip(*parts, strict=True), composed(*arguments, p=0.3, step=5), strict=True):
        np.testing.assert_allclose(np.concatenate(part), whole, atol=0.02)


def test_alternate_flips_mirror_each_image_every_other_epoch():
    images, augmentation = toys.noise(16, 0), View(flip="alternate", scale=1.0)
    first, second = (x[np.argsort(y)] for x, y in (composed(images, 16, augmentation, step=s) for s in (0, 1)))
    np.testing.assert_array_equal(first, second[:, :, ::-1])
    assert 0 < np.all(first == images, axis=(1, 2, 3)).sum() < 16


def test_cutout_blanks_one_square_anywhere():
    inputs, _ = composed(np.full((1, 12, 12, 3), 255, np.uint8), 1, View(scale=1.0, cutout=4), batch_size=300)
    blank = inputs[..., 0] == 0
    rows, columns = blank.any(axis=2), blank.any(axis=1)
    np.testing.assert_array_equal(blank, rows[:, :, None] & columns[:, None, :])
    assert set(rows.sum(axis=1)) == {2, 3, 4} and blank.any(axis=0).all()


def test_scales_are_log_uniform_and_small_images_land_anywhere_on_zeros():
    inputs, _ = composed(np.full((1, 32, 32, 3), 255, np.uint8), 1, View("random", 1.2), batch_size=2000)
    np.testing.assert_allclose(inputs, 255 * (inputs > 0), atol=1e-3)
    rows = inputs[..., 0].any(axis=2)
    assert set(rows.sum(axis=1)) == set(range(27, 33))
    assert np.mean(rows.sum(axis=1) < 32) == pytest.approx(np.log(31.5 * 1.2 / 32) / np.log(1.2**2), abs=0.04)
    assert set(rows[rows.sum(axis=1) == 28].argmax(axis=1)) == set(range(5))


@pytest.mark.parametrize("shape", [(12, 20), (20, 12)])
@pytest.mark.parametrize("flip", [False, True])
def test_a_crop_is_a_bilinear_resize_then_a_cut(shape, flip):
    (image,) = images = toys.noise(1, 0, shape)
    crop = augment.Crop(np.array([15.0, 25.0]), np.array([2.0, 9.0]), np.zeros(2), np.array(flip))
    found = cropped(pixels_of(images, Frame(12, 2.0)), crop, 12)
    tall = shape[0] > shape[1]
    larger = np.asarray(Image.fromarray(image).resize((15, 25) if tall else (25, 15), Image.Resampling.BILINEAR))
    expected = larger[9:21, 2:14] if tall else larger[2:14, 9:21]
    np.testing.assert_allclose(found, expected[:, ::-1] if flip else expected, atol=1.01)


def test_a_shift_mirrors_the_edge():
    pixels = pixels_of(toys.noise(1, 0), Frame(12))
    found = cropped(pixels, augment.fixed_crop(pixels.take(0), augment.FixedView(shift=-2.0), size=12), 12)
    np.testing.assert_array_equal(
        found.round(2), np.pad(pixels.canvas[0], ((2, 0), (2, 0), (0, 0)), "reflect")[:12, :12]
    )


def test_training_crops_reach_both_ends_of_a_long_image():
    pixels = Pixels(np.zeros((500, 8, 32, 3)), np.full(500, 24), np.zeros(500, bool))
    crop = jax.vmap(functools.partial(augment.random_crop, view=STILL, size=8))(
        pixels, np.random.default_rng(0).random((500, 5)), pixels.tall
    )
    assert set(np.asarray(crop.corner[:, 1]).tolist()) == set(range(17))


def test_the_144_views_are_those_of_section_4_3():
    assert {count: sum(map(len, zooms.values())) for count, zooms in augment.TEST_VIEWS.items()} == {
        n: n for n in (1, 2, 6, 144)
    }
    assert [64 * zoom for zoom in augment.TEST_VIEWS[144]] == [64, 72, 80, 88]
    pixels = pixels_of(toys.noise(1, 0, (72, 172)), Frame(72, 4.0))
    crops = [
        augment.fixed_crop(pixels.take(0), view, size=64) for view in augment.TEST_VIEWS[144][1.125] if not view.flip
    ]
    found = {(*crop.extents.tolist(), *crop.corner.tolist()) for crop in crops}
    places = [(0, 0), (0, 8), (8, 0), (8, 8), (4, 4)]
    corners = {(72, 172, y, left + x) for left in (0, 50, 100) for y, x in places}
    assert found == corners | {(64, 153, 0, left) for left in (0, 44, 89)}
