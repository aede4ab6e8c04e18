"""What earlier releases wrote, kept in tests/stored. Later releases must open it; never write these files anew."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import upr
from tests import toys
from upr.data import prepared
from upr.data.images import Frame
from upr.data.opening import open_source
from upr.runs import folder as run_folder

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("release", ["0.1", "0.2", "0.2/frozen", "0.2/fine_tuned", "0.2/paper", "0.3", "0.3/kernel"])
def test_a_stored_run_predicts_what_it_did_and_resumes(release, tmp_path, monkeypatch):
    monkeypatch.chdir(STORED / "0.2")  # Where the pretrained weights are.
    folder = shutil.copytree(STORED / release / "run", tmp_path / "run")
    before, stored = toys.snapshot(folder), toys.results(folder)
    expected, found = (
        json.loads((STORED / release / "predictions.json").read_text()),
        upr.load(folder).predict("digits:unseen[:20]"),
    )
    assert [row.label for row in found] == [label for label, _ in expected]
    np.testing.assert_allclose([row.confidence for row in found], [value for _, value in expected], atol=1e-4)
    config = run_folder.read(folder).config
    config.data.rules = upr.Config().data.rules  # As in the command that trained it.
    assert upr.train(config, folder) == stored and toys.snapshot(folder) == before

    assert upr.load(folder).evaluate()["test_error"] == pytest.approx(stored["test_error"])
    if config.model.has_kernel_head:  # It is solved for, so there is nothing to resume.
        return
    assert upr.load(folder).trained.config.prescription.p == pytest.approx(stored["p"])

    used, weights = run_folder.read(folder).used, toys.weights(folder)
    (folder / "results.json").unlink()
    shutil.rmtree(folder / "checkpoints" / str(stored["step"]))
    resumed = upr.train(config, folder)
    assert 0 < resumed["resumed_from"] < stored["step"] and resumed["universum_seen"] == stored["universum_seen"]
    np.testing.assert_allclose(toys.weights(folder), weights, atol=2e-4)
    assert run_folder.read(folder).used == pytest.approx(used)


@pytest.mark.parametrize("release", ["0.1", "0.3"])
def test_stored_prepared_data_has_its_pixels_and_labels(release):
    found, expected = open_source(STORED / release / "prepared"), open_source("digits:train[:12]")
    np.testing.assert_array_equal(found.pixels(Frame(8)).canvas, expected.pixels(Frame(8)).canvas)
    assert (found.labels.tolist(), found.class_names) == (expected.labels.tolist(), expected.class_names)


@pytest.mark.parametrize("release", ["0.2", "0.3"])
def test_a_stored_sweep_and_its_file_of_runs_give_one_report(release, tmp_path):
    pages = [upr.report([STORED / release / name], tmp_path) for name in ("sweep", "runs.csv")]
    assert pages[0] == pages[1] and "95% interval" in pages[0][0]


def test_preparing_again_what_an_earlier_release_prepared_changes_nothing(tmp_path):
    folder = shutil.copytree(STORED / "0.1/prepared", tmp_path / "prepared")
    frame = json.loads((folder / "prepared.json").read_text())["frame"]
    before = (folder / "00000.array_record").stat().st_mtime_ns
    assert len(prepared.prepare(open_source("digits:train[:12]"), Frame(**frame), folder)) == 12
    assert (folder / "00000.array_record").stat().st_mtime_ns == before
