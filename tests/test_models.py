import jax
import numpy as np
import pytest
import safetensors.numpy

import upr
from tests import toys
from tests.seeded_tensors import seeded_images, seeded_tensors
from tests.toys import BACKBONES
from upr import models, recipe, runtime
from upr.models import fastnet
from upr.models.network import Network
from upr.training import state


@pytest.mark.parametrize(
    ("name", "side", "classes", "count"),
    [
        ("convnet21", 32, 10, 216_579_594),
        ("convnet17", 64, 1000, 163_303_400),
        ("convnet9", 32, 10, 70_362_122),
        ("resnet18", 224, 1000, 11_689_512),
        ("wrn40_2", 32, 10, 2_243_546),
        ("resnet18_cifar", 32, 10, 11_173_962),
        ("resnet50", 224, 1000, 25_557_032),
    ],
)
def test_parameter_counts(name, side, classes, count):
    shapes = state.variable_shapes(toys.predictor(name, side, classes))
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes["params"])) == count


@pytest.mark.parametrize("name", ["convnet9", "fastnet"])
def test_both_kinds_of_convolution_share_parameters_and_logits(name):
    size = models.ARCHITECTURES[name].min_size
    network = toys.predictor(name, size, 5, width=1 / 16).network
    x = np.random.default_rng(0).normal(size=(8, size, size, 3))
    variables = jax.jit(network.init)(jax.random.key(0), x)
    native = jax.jit(network.with_backbone(native=True).apply)(variables, x).logits
    assert native.shape == (8, 5)
    np.testing.assert_allclose(
        runtime.jit(network.apply)(variables, x).logits, native, atol=1e-4 * np.abs(native).max()
    )


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_a_resnet_gives_timms_features_and_refuses_a_deeper_ones_weights(name, tmp_path):
    predictor, pretrained = toys.predictor(name, 32, 2), models.ARCHITECTURES[name].pretrained
    tensors, shapes = seeded_tensors(BACKBONES[name]["shapes"]), state.variable_shapes(predictor)
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    features = runtime.jit(predictor.network.apply)(
        pretrained.load(str(tmp_path), shapes), seeded_images(45, 38)
    ).features
    np.testing.assert_allclose(
        features[:, :: features.shape[1] // 32], BACKBONES[name]["features"], rtol=1e-3, atol=1e-3
    )

    deeper = tensors | {"layer3.6.conv1.weight": tensors["layer3.1.conv1.weight"]}
    safetensors.numpy.save_file(deeper, tmp_path / "model.safetensors")
    with pytest.raises(upr.InputError, match=r"larger network, with a layer3\.6"):
        pretrained.load(str(tmp_path), shapes)


@pytest.mark.parametrize(("name", "size", "width"), [("dinov2_small", 42, 1 / 3), ("siglip_base", 48, 1 / 6)])
def test_a_transformer_gives_the_reference_features(name, size, width, tmp_path):
    predictor = toys.predictor(name, size, 2, width, depth=2)
    safetensors.numpy.save_file(seeded_tensors(BACKBONES[name]["shapes"]), tmp_path / "model.safetensors")
    variables = models.ARCHITECTURES[name].pretrained.load(str(tmp_path), state.variable_shapes(predictor))
    features = jax.jit(predictor.network.apply)(variables, seeded_images(size, size)).features
    np.testing.assert_allclose(features[:, ::4], BACKBONES[name]["features"], atol=1e-4)


def test_dropout_acts_only_when_switched_on_and_training():
    network, features = Network(None, 400), np.ones((1, 400), np.float32)
    variables = {"params": {"head": {"kernel": np.eye(400, dtype=np.float32), "bias": np.zeros(400, np.float32)}}}

    def values(dropout, train):
        logits = network.clone(dropout=dropout).apply(variables, features, train=train, rngs=jax.random.key(0)).logits
        return set(np.ravel(logits).tolist())

    assert (values(True, True), values(True, False), values(False, True)) == ({0, 2}, {1}, {1})


def test_whitening_whitens_and_leaves_no_dead_channel_on_grey_images():
    def outputs(images):
        patches = np.lib.stride_tricks.sliding_window_view(images, (2, 2, 3), axis=(1, 2, 3)).reshape(-1, 12)
        return patches @ fastnet.whitening_kernel(images).reshape(12, 24)

    colour = (toys.coloured(60, 0)[0] - 100.0) / 75
    white = outputs(colour)[:, :12]
    np.testing.assert_allclose(white.T @ white / len(white), np.eye(12), atol=0.01)
    assert outputs(np.repeat(colour[..., :1], 3, axis=-1)).std(axis=0).min() > 0.5


@pytest.mark.parametrize(
    ("name", "network", "steps", "period"),
    [
        *(
            (name, "convnet21", 400_000, 60_000)
            for name in ("cifar10", "cifar100", "cifar100_coarse", "stl10", "stl10_tiny")
        ),
        ("imagenet", "convnet17", 2_500_000, 600_000),
    ],
)
def test_the_papers_configs_have_its_settings(name, network, steps, period):
    config = upr.load_config(name)
    assert (config.model.name, config.model.width, config.model.dropout) == (network, 1, True)
    assert (config.train.steps, config.train.batch_size, config.train.label_smoothing) == (steps, 32, 0)
    assert (config.prescription.p, config.prescription.tau, config.prescription.clean) == (0.2, 0, "off")
    settings = recipe.build(config, 10, None).optimizer
    rate = settings.lr_schedule(settings.learning_rate)
    np.testing.assert_allclose([rate(s) for s in (0, period - 1, period, 2 * period)], [5e-3, 5e-3, 2.5e-3, 1.25e-3])
    optimizer = settings.make(settings)
    first, after = optimizer.update(1.0, optimizer.init(0.0))
    np.testing.assert_allclose([first, optimizer.update(1.0, after)[0]], [-0.005, -0.005 * 1.9], rtol=1e-6)
