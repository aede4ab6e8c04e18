import re

import jax
import numpy as np
import pytest
import safetensors.numpy
from flax import traverse_util

import upr
from tests import toys
from upr.data import decoding
from upr.data.features import FeatureCache
from upr.main import main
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
        "model.head": "linear",
        "train.precision": "float32",
        "data.fit": "crop",
        "model.width": 1 / 8,
        "data.size": 32,
        "train.steps": 150,
        "train.learning_rate": 0.03,
    }, tensors


def first_kernel(folder):
    return np.asarray(upr.load(folder).trained.forward.variables["params"]["conv1"]["kernel"]).transpose(3, 2, 0, 1)


@pytest.mark.pictures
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
    with pytest.raises(upr.InputError, match="other weights"):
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


def test_photos_spend_no_labels_and_fit_again_when_their_folders_change(vit, tmp_path, monkeypatch, capsys):
    labeled, folder = toys.write_folders(tmp_path / "labeled", *toys.coloured(30, 0, (30, 40))), tmp_path / "run"
    settings = vit | {"data.train": labeled, "prescription.method": "none", "model.options": '{"depth": 2}'}
    command = ["--config=photos", f"--workdir={folder}", *(f"--config.{k}={v}" for k, v in settings.items())]
    assert main(command) == 0
    shown, results, classifier = capsys.readouterr(), toys.results(folder), upr.load(folder)
    assert "blue (10), green (10), red (10)" in shown.err and re.search(r"green +10 +0 +0.0 +0.0 to 27.8", shown.out)
    assert (results["labeled_seen"], results["test_images"], classifier.threshold.images) == (30, 30, 30)
    (unknown,) = classifier.evaluate(unknown="noise:20")["unknown"]
    assert unknown["rejected"] == 100 and unknown["auroc"] == 100

    new = toys.coloured(3, 1, (30, 40))[0]
    rows, probabilities = classifier.predict(new), classifier.probabilities(new)
    assert [row.best_class for row in rows] == list(toys.CLASSES) and classifier.features(new).shape == (3, 128)
    np.testing.assert_allclose(probabilities.max(axis=1), [row.confidence for row in rows], rtol=1e-5)

    decoded, decode, computed, features = [], decoding.decode, [], FeatureCache.features
    monkeypatch.setattr(
        decoding, "decode", lambda picture, *a, **k: decoded.append(picture) or decode(picture, *a, **k)
    )
    monkeypatch.setattr(
        FeatureCache,
        "features",
        lambda self, images, compute: features(
            self, images, lambda each: computed.append(len(each.tall)) or compute(each)
        ),
    )
    toys.write_folders(labeled, toys.noise(5, 3), [0] * 5, ["grey"])
    assert main(command) == 0 and (len(decoded), sum(computed)) == (5, 5)
    assert upr.load(folder).class_names == ("blue", "green", "grey", "red")
    assert upr.load(folder / "previous_models/1").predict(new) == rows


def test_one_class_and_a_pool_train_and_an_object_at_an_edge_is_seen(vit, tmp_path):
    def wide(images):
        return np.concatenate([images, np.full((len(images), 12, 36, 3), 128, np.uint8)], axis=2)

    red, others = toys.coloured(120, 0)[0][::3], toys.coloured(120, 1)[0][1::3]
    data = {"data.train": toys.save(tmp_path / "a.npz", wide(red[:30]), [0] * 30, ["red"])}
    upr.train(
        upr.load_config("photos", vit | data | {"data.universum": toys.save(tmp_path / "b.npz", wide(others[:30]))}),
        tmp_path / "run",
    )
    labels = [row.label for row in upr.load(tmp_path / "run").predict(wide(np.concatenate([red[30:], others[30:]])))]
    assert labels[:10].count("red") >= 8 and labels[10:] == ["none_of_the_above"] * 10


def test_a_transformer_is_fine_tuned(vit, toy, tmp_path):
    changes = {"model.frozen": False, "train.steps": 20, "train.batch_size": 8, "prescription.clean": "off"}
    assert (
        upr.train(upr.load_config("photos", vit | toy | changes), tmp_path, devices=jax.devices()[:1])["test_error"]
        < 10
    )
    kernel = upr.load(tmp_path).trained.forward.variables["params"]["block0.query"]["kernel"]
    before = safetensors.numpy.load_file(vit["model.weights"])["encoder.layer.0.attention.attention.query.weight"]
    assert 0 < np.abs(kernel - before.T).max() < 0.001
