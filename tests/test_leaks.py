"""No figure counts an image that the run trained on, or is of other data than it names."""

import io

import numpy as np
import pytest
from PIL import Image

import upr
from tests import toys
from tests.test_audit import textures
from upr.data import datasets
from upr.runs.describe import load_data

TRAIN, TEST = toys.coloured(90, 0), toys.coloured(41, 1)


def test_a_few_trained_on_images_are_left_out_and_counted(toy, tmp_path):
    shared = [TRAIN[0][:2], TRAIN[0][2:3, :, ::-1], toys.noise(70, 2)[:1]]
    wrong = [1, 2, 0, 0]  # They would be errors.
    test = toys.save(tmp_path / "test.npz", np.concatenate([TEST[0], *shared]), np.append(TEST[1], wrong))
    unknown = toys.save(tmp_path / "unknown.npz", np.concatenate([toys.noise(30, 7), toys.noise(70, 2)[:2]]))
    results = upr.train(toys.config(toy, data__test=test, data__unknown=unknown), tmp_path / "run")
    report = upr.load(tmp_path / "run").evaluate(unknown=unknown)
    for found in (results, report):
        assert (found["test_images"], found["test_images_left_out"], found["test_error"]) == (41, 4, 0)
    assert results["unknown_images_left_out"] == report["unknown"][0]["images_left_out"] == 2


def test_evaluate_refuses_the_training_set_and_the_pool(copied, toy, refused):
    assert "trains on 90 of the 90" in refused("evaluate", f"--workdir={copied}", f"--data={toy['data.train']}")
    assert "trains on 70 of the 70" in refused("evaluate", f"--workdir={copied}", f"--unknown={toy['data.universum']}")


def test_a_test_set_of_recompressed_training_images_is_refused(toy, tmp_path):
    images, labels = textures(200, 0), np.arange(200) % 3
    again = np.array([Image.open(io.BytesIO(toys.encoded(image, "JPEG", quality=80))) for image in images[:100]])
    data = {"data.train": toys.save(tmp_path / "a.npz", images, labels), "data.size": 32}
    data["data.test"] = toys.save(tmp_path / "b.npz", again, labels[:100])
    with pytest.raises(upr.InputError, match="trains on 100 of the 100"):
        load_data(toys.config(toy | data))
    toys.save(tmp_path / "b.npz", np.concatenate([again[:20], textures(80, 1)]), labels[:100])
    assert load_data(toys.config(toy | data)).test.rows.tolist() == list(range(20, 100))


@pytest.mark.parametrize(("rules", "straddling"), [(2, False), (1, True)], ids=["now", "a stored run's split"])
def test_copies_in_a_source_too_large_for_memory_are_never_on_both_sides(toy, tmp_path, monkeypatch, rules, straddling):
    monkeypatch.setattr(datasets, "_MEMORY_BYTES", 0)
    images, labels = (np.concatenate([field, field[:45]]) for field in TRAIN)
    twice = toys.write_folders(tmp_path, images, labels)
    data = load_data(toys.config(toy, data__train=twice, data__test="", data__rules=rules))
    train, test = ({image.tobytes() for image in part.pixels(data.frame).canvas} for part in (data.train, data.test))
    assert not data.train.loaded and test and not train & test and bool(data.test.left_out) == straddling


def test_a_finished_run_measures_the_unknown_images_that_it_is_given_now(toy, copied, tmp_path):
    def auroc(images):
        unknown = "" if images is None else toys.save(tmp_path / "unknown.npz", images)
        results = upr.train(toys.config(toy, data__unknown=unknown), copied)
        assert results == toys.results(copied) and results["resumed_from"] == 0
        return results.get("auroc")

    assert auroc(toys.noise(30, 7)) > 95 > 70 > auroc(toys.coloured(30, 7)[0]) and auroc(None) is None
