import json
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import upr
from tests import toys
from tests.test_onnx import assert_matches
from upr.forward import Forward
from upr.main import main
from upr.metrics import unit
from upr.objectives import Output
from upr.scores import SCORES, SHIPPED

# Minus what pytorch-ood 0.4.0's detectors give, with their defaults and 12 principal dimensions for ViM.
REFERENCE = json.loads((Path(__file__).parent / "reference_scores.json").read_text())


def clusters(count, seed):
    labels, means = np.arange(count) % 10, np.random.RandomState(0).randn(10, 24)
    return np.maximum(means[labels] + np.random.RandomState(seed).randn(count, 24), 0).astype(np.float32), labels


def scored(name, train, labels, features):
    random, score = np.random.RandomState(3), SCORES[name]
    kernel, bias = random.randn(24, 10).astype("f4") / 3, random.randn(10).astype("f4")
    options = {"head": lambda x: x @ kernel + bias} if score.uses_head else {}
    train, output = (Output(jnp.array(x @ kernel + bias), jnp.array(x)) for x in (train, features))
    return score.score(score.fit and score.fit(train, labels, **options), output, **options)


@pytest.mark.parametrize("name", REFERENCE)
def test_a_score_matches_pytorch_ood(name):
    found = scored(name, *clusters(1200, 1), clusters(6, 2)[0] * np.linspace(0.3, 2, 6, dtype="f4")[:, None])
    found = jax.nn.sigmoid(found) if name == "max_probability" else found
    np.testing.assert_allclose(found, REFERENCE[name], rtol=1e-4)


@pytest.mark.parametrize("name", ["knn", "mahalanobis", "vim"])
def test_fewer_images_than_features_and_dead_features_still_rank_the_known_first(name):
    train, labels = clusters(20, 1)
    train[:, :4] = 0
    found = scored(name, train, labels, np.concatenate([train, 3 - train]))
    assert np.isfinite(found).all() and found[:20].min() > found[20:].max()


@pytest.mark.parametrize("count", [655, 816, 1601])
def test_knn_is_exact_however_the_bank_divides_into_groups(count):
    train, labels = clusters(count, 1)
    train[-60:] = train[0]  # Ties, some of them past the last whole group.
    features = np.concatenate([clusters(8, 2)[0], train[:1]])
    distances = np.linalg.norm(unit(features)[:, None] - unit(train), axis=-1)
    expected = np.sort(distances)[:, min(50, count // 20) - 1]
    np.testing.assert_allclose(scored("knn", train, labels, features) ** 2, expected**2, atol=2e-6)


@given(st.lists(st.floats(-30, 30), min_size=4, max_size=4))
def test_the_joint_score_is_the_best_real_class_among_all_outputs(values):
    logits = jnp.array([values])
    found = SCORES["joint"].score(None, Output(logits[:, :3], logits), head=lambda x: x)
    np.testing.assert_allclose(found, jax.nn.log_softmax(logits)[0, :3].max(), atol=1e-5)


def test_evaluate_averages_groups_from_one_pass_and_prints_openoods_table(copied, tmp_path, monkeypatch, capsys):
    shown, of_view = [], Forward._of_view
    monkeypatch.setattr(Forward, "_of_view", lambda *given: shown.append(len(given[1].length)) or of_view(*given))
    images = {"noise": toys.noise(30, 5), "alike": toys.coloured(7, 6)[0], "dark": toys.noise(9, 5) // 8}
    noise, alike, dark = (toys.save(tmp_path / f"{name}.npz", each) for name, each in images.items())
    groups = [f"--near={noise}", f"--near={alike}", f"--far={dark}"]
    assert main(["evaluate", f"--workdir={copied}", *groups, f"--output={tmp_path}/report.json"]) == 0
    assert sorted(shown) == [7, 9, 30, 41, 90]

    report, printed = json.loads((tmp_path / "report.json").read_text()), capsys.readouterr().out
    first, second, third = (entry["by_score"] for entry in report["unknown"])
    assert first["knn"]["auroc"] > 95 > second["knn"]["auroc"] and report["groups"]["far"] == third
    assert report["groups"]["near"]["knn"]["auroc"] == (first["knn"]["auroc"] + second["knn"]["auroc"]) / 2
    _, headings, _, *rows = (line.split() for line in printed.partition("OpenOOD's table")[2].splitlines()[:8])
    assert headings == ["%", "FPR@95", "AUROC", "AUPR_IN", "AUPR_OUT", "ACC"]
    assert [row[0] for row in rows] == [noise, alike, "nearood", dark, "farood"]
    assert rows[2][2] == f"{report['groups']['near']['method']['auroc']:.2f}"


def test_scores_are_averaged_over_views_but_the_threshold_acts_on_one(copied, toy, tmp_path):
    alike, classifier = toys.coloured(60, 6)[0], upr.load(copied)
    classifier.calibrate(toys.coloured(99, 8)[0], keep=0.5)
    unknown = toys.save(tmp_path / "alike.npz", alike)
    one, two = (classifier.evaluate(unknown=unknown, scores=["energy"], score_views=views) for views in (1, 2))

    def mean_of_both_views(images):
        return np.mean([[row.score for row in classifier.predict(each)] for each in (images, images[:, :, ::-1])], 0)

    known, theirs = mean_of_both_views(np.load(toy["data.test"])["images"]), mean_of_both_views(alike)
    (of_one,), (of_two,) = one["unknown"], two["unknown"]
    assert of_one["auroc"] != of_two["auroc"] == pytest.approx(100 * np.mean(known[:, None] > theirs))
    assert (of_two["rejected"], two["known_kept"]) == (of_one["rejected"], one["known_kept"])


@pytest.fixture
def without_data(copied):
    stored = json.loads((copied / "run.json").read_text())
    stored["config"]["data.train"] = "absent.npz"
    (copied / "run.json").write_text(json.dumps(stored))
    return copied


def test_without_its_training_images_a_run_gives_the_scores_that_need_none(without_data, toy, tmp_path, capsys):
    classifier, unknown = upr.load(without_data), toys.save(tmp_path / "noise.npz", toys.noise(9, 5))
    (entry,) = classifier.evaluate(unknown=unknown)["unknown"]
    assert set(SHIPPED) - set(entry["by_score"]) == {"react", "knn", "mahalanobis", "vim"}
    assert "are left out" in capsys.readouterr().err
    with pytest.raises(upr.InputError, match=r"absent\.npz"):
        classifier.evaluate(unknown=unknown, scores=["knn"])


@pytest.mark.parametrize("name", ["knn", "mahalanobis", "vim", "react", "ash", "gen", "joint"])
def test_a_calibrated_score_is_the_models_own_in_predict_and_export(copied, tmp_path, name, monkeypatch):
    monkeypatch.setattr("upr.scores._GROUP", 2)  # So that knn searches even this small bank by groups.
    held_out = toys.coloured(99, 8)[0]
    before = [row.score for row in upr.load(copied).predict(held_out)]
    assert upr.load(copied).calibrate(held_out, score=name).score == name
    classifier = upr.load(copied)
    rows = classifier.predict(held_out)
    assert not np.allclose([row.score for row in rows], before, atol=0.1)
    assert sum(row.label == "none_of_the_above" for row in rows) == 4  # The threshold is the fifth lowest of 99.
    classifier.export(tmp_path / "model.onnx")
    assert_matches(classifier, tmp_path / "model.onnx", [(12, 12)])


def test_the_own_score_needs_only_the_folder_and_stays_until_another_is_named(copied, toy, tmp_path, refused):
    held_out = toys.save(tmp_path / "held_out.npz", toys.coloured(99, 8)[0])
    unknown = toys.save(tmp_path / "alike.npz", toys.coloured(20, 9)[0])
    command = ["calibrate", f"--workdir={copied}", f"--data={held_out}"]
    assert "choose one of method" in refused(*command, "--score=kNN")
    assert main([*command, "--score=knn"]) == 0
    results = upr.train(toys.config(toy, data__unknown=unknown), copied)
    (entry,) = upr.load(copied).evaluate(unknown=unknown)["unknown"]
    assert (
        results["auroc"] == entry["auroc"] == entry["by_score"]["knn"]["auroc"] != entry["by_score"]["method"]["auroc"]
    )

    stored = json.loads((copied / "run.json").read_text())
    stored["config"]["data.train"] = "absent.npz"
    (copied / "run.json").write_text(json.dumps(stored))
    assert upr.load(copied).calibrate(held_out, keep=0.9).score == "knn"
    shutil.rmtree(copied / "fitted_scores")
    assert "knn.npz is missing" in refused("predict", f"--workdir={copied}", held_out)
    assert upr.load(copied).calibrate(held_out, score="method").score == "method"
