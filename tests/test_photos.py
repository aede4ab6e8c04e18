import jax
import numpy as np
import pytest
import safetensors.numpy
from flax import traverse_util

import upr
from tests import toys
from upr.data.features import FeatureCache
from upr.training import plots, state

NAMES = {"kernel": "weight", "scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Folders of pictures, and random weights for a narrow ResNet-18 in timm's layout."""
    folder, random, tensors = tmp_path_factory.mktemp("photos"), np.random.default_rng(0), {}
    shapes = state.variable_shapes(toys.predictor("resnet18", 32, 3, width=1 / 8))
    del shapes["params"]["head"]
    for (_, layer, kind), shape in traverse_util.flatten_dict(shapes).items():
        value = np.full(shape.shape, kind in ("scale", "var"))
        if kind == "kernel":
            value = (random.normal(size=shape.shape) / np.sqrt(np.prod(shape.shape[:-1]))).T
        tensors[f"{layer}.{NAMES[kind]}"] = np.ascontiguousarray(value, np.float32)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    toys.write_folders(folder / "labeled", *toys.coloured(90, 0, (40, 50)))
    (folder / "labeled/red/broken.jpg").write_bytes(b"broken")
    toys.write_folders(folder / "pool", toys.noise(20, 0, (50, 40)), [0] * 20, ["nested/deeper"])
    settings = {"data.train": folder / "labeled", "data.universum": folder / "pool", "model.weights": folder}
    return settings | {
        "model.name": "resnet18",
        "model.width": 1 / 8,
        "data.size": 32,
        "train.steps": 150,
        "train.learning_rate": 0.03,
    }, tensors


def first_kernel(folder):
    return np.asarray(upr.load(folder).trained.forward.variables["params"]["conv1"]["kernel"]).transpose(3, 2, 0, 1)


def test_two_folders_give_a_calibrated_classifier_on_a_frozen_backbone(photos, tmp_path, capsys):
    settings, tensors = photos
    results = upr.train(upr.load_config("photos", settings), tmp_path, devices=jax.devices()[:1])
    assert capsys.readouterr().err.count("broken.jpg") == 1
    assert results["test_images"] == 14 and results["test_error"] < 10
    classifier = upr.load(tmp_path)
    assert classifier.threshold.images == 19 and classifier.class_names == ("blue", "green", "red")
    assert classifier.predict(toys.noise(1, 3, (64, 48)))[0].label == "none_of_the_above"
    np.testing.assert_array_equal(first_kernel(tmp_path), tensors["conv1.weight"])

    assert classifier.evaluate()["test_error"] == results["test_error"]
    (added := settings["data.train"] / "blue/0.png").write_bytes(toys.encoded(toys.noise(1, 4)[0]))
    with pytest.raises(upr.InputError, match="has changed since"):
        classifier.evaluate()
    added.unlink()


def test_pretrained_features_sort_the_pool_once_and_other_weights_are_another_run(photos, tmp_path, monkeypatch):
    settings, tensors = photos
    pool = toys.save(
        tmp_path / "pool.npz", np.concatenate([toys.noise(60, 5, (40, 50)), toys.coloured(60, 6, (40, 50))[0]])
    )
    config, counts, features = (
        upr.load_config("photos", settings | {"data.universum": pool, "compare": True}),
        [],
        FeatureCache.features,
    )

    def counted(cache, images, compute):
        return features(cache, images, lambda new: counts.append(len(new.length)) or compute(new))

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(FeatureCache, "features", counted)
    results = upr.train(config, tmp_path / "run", devices=jax.devices()[:1])
    decisions = np.load(tmp_path / "run/cleaning.npz")["decisions"]
    assert results["in_class_share"] == pytest.approx(0.5, abs=0.15) and sum(counts) == 90 + 120
    assert np.mean(decisions[:60] == -1) > 0.9 > 0.2 > np.mean(decisions[60:] == -1)
    assert np.mean(decisions[60:] == np.resize([2, 1, 0], 60)) > 0.6

    safetensors.numpy.save_file(tensors | {"bn1.bias": tensors["bn1.bias"] + 1}, tmp_path / "model.safetensors")
    config.model.weights = str(tmp_path)
    with pytest.raises(upr.InputError, match="other pretrained weights"):
        upr.train(config, tmp_path / "run")


def test_a_frozen_run_holds_only_a_head_and_draws_the_images_as_they_are(photos):
    config = upr.load_config("photos", photos[0])
    with toys.trainer(config) as trainer:
        assert jax.tree.map(np.shape, trainer.state.variables) == {
            "params": {"head": {"bias": (4,), "kernel": (64, 4)}}
        }
        originals = {
            image.tobytes() for each in trainer.data.sources for image in each.pixels(trainer.data.frame).canvas
        }
        assert {image.tobytes() for image in np.uint8(np.round(255 * plots.first_batch(trainer)[0]))} <= originals


def test_fine_tuning_moves_the_backbone_and_few_images_give_no_threshold(photos, tmp_path, capsys):
    settings, tensors = photos
    changes = {"model.frozen": False, "train.steps": 3, "train.batch_size": 8, "prescription.keep": 0.99}
    upr.train(upr.load_config("photos", settings | changes), tmp_path, devices=jax.devices()[:1])
    assert "needs 99 held-out images" in capsys.readouterr().err and upr.load(tmp_path).threshold is None
    assert 0 < np.abs(first_kernel(tmp_path) - tensors["conv1.weight"]).max() < 0.01


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model.name": "resnet50"}, "that fits"),
        ({"model.weights": "absent"}, "no file or folder"),
        ({"model.weights": ""}, "Cannot download"),
    ],
)
def test_missing_or_wrong_weights_are_named(photos, tmp_path, monkeypatch, changes, cause):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    with pytest.raises(upr.InputError, match=cause):
        upr.train(upr.load_config("photos", photos[0] | changes), tmp_path)
