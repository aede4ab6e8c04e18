"""No failure and no slip of the keyboard loses a checkpoint, a threshold or someone's file."""

import builtins
import errno
import os
import shutil

import numpy as np
import orbax.checkpoint as ocp
import pytest

import upr
from tests import toys
from upr.data.opening import open_source
from upr.main import main
from upr.runs.folder import saved_steps


def failing(monkeypatch, times):
    """Orbax's way of reporting any failure to read."""
    restore, left = ocp.PyTreeCheckpointHandler.restore, [times]

    def patched(*arguments, **keywords):
        left[0] -= 1
        if left[0] >= 0:
            raise Exception("Error occurred while reading")
        return restore(*arguments, **keywords)

    monkeypatch.setattr(ocp.PyTreeCheckpointHandler, "restore", patched)


def test_one_failed_read_costs_no_checkpoint(toy, copied, monkeypatch):
    (copied / "results.json").unlink()
    failing(monkeypatch, 1)
    assert upr.train(toys.config(toy), copied)["resumed_from"] == 40


@pytest.mark.parametrize("number", [errno.EIO, errno.EACCES])
def test_a_checkpoint_that_cannot_be_read_is_named_and_kept(toy, copied, monkeypatch, refused, number):
    (copied / "results.json").unlink()
    failing(monkeypatch, 99)

    def unreadable(path, *arguments, open=open, **keywords):
        if "checkpoints/40/variables" in str(path):
            raise OSError(number, os.strerror(number), path)
        return open(path, *arguments, **keywords)

    monkeypatch.setattr(builtins, "open", unreadable)
    assert os.strerror(number) in refused("predict", f"--workdir={copied}", toy["data.test"])
    with pytest.raises(OSError, match="checkpoints/40"):
        upr.train(toys.config(toy), copied)
    assert saved_steps(copied) == [40, 20]


@pytest.mark.parametrize("lost", ["checkpoints/40", "checkpoints"])
def test_a_finished_run_makes_its_lost_checkpoint_again(toy, trained, copied, refused, lost):
    shutil.rmtree(copied / lost)
    assert "run the training command again" in refused("predict", f"--workdir={copied}", toy["data.test"])
    assert upr.train(toys.config(toy), copied, needs_weights=False) == toys.results(trained)
    upr.train(toys.config(toy), copied)
    np.testing.assert_array_equal(toys.weights(copied), toys.weights(trained))


def test_calibrate_refuses_a_class_that_the_model_lacks_and_keeps_the_threshold_before(toy, copied, tmp_path, refused):
    first = upr.load(copied).calibrate(toy["data.test"])
    stored = (copied / "threshold.json").read_bytes()
    other = toys.write_folders(tmp_path / "more", *toys.coloured(30, 5), ["red", "green", "grey"])
    assert "label grey" in refused("calibrate", f"--workdir={copied}", f"--data={other}")
    assert upr.load(copied).threshold == first != upr.load(copied).calibrate(toy["data.test"], keep=0.5)
    assert (copied / "threshold_before.json").read_bytes() == stored
    assert upr.train(toys.config(toy), copied)["known_kept"] == pytest.approx(100 * 21 / 41)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["predict", "digits:test[:2]", "--output"], "labels.csv"),
        (["predict", "digits:test[:2]", "--output"], "labels.jsonl"),
        (["export", "--output"], "labels.csv"),
        (["evaluate", "--output"], "labels.json"),
        (["evaluate", "--figures"], "photo.png"),
        (["complexity", "--sign_steps=0", "--output"], "labels.json"),
    ],
)
def test_an_output_replaces_only_its_own_kind(copied, tmp_path, refused, command, name):
    path, arguments = tmp_path / name, [*command, str(tmp_path / name), f"--workdir={copied}"]
    path.write_text("path,label\na.png,red\n")
    assert "--overwrite" in refused(*arguments) and path.read_text() == "path,label\na.png,red\n"
    assert main([*arguments, "--overwrite"]) == 0 and not path.read_bytes().startswith(b"path,label\n")
    assert main(arguments) == 0


def test_no_output_replaces_an_input_or_a_part_of_the_run(copied, tmp_path, refused):
    toys.write_folders(tmp_path, *toys.coloured(3, 0))
    predict, rows = ["predict", f"--workdir={copied}"], tmp_path / "rows.csv"
    assert main([*predict, str(tmp_path / "red"), f"--output={rows}"]) == 0
    before = toys.snapshot(tmp_path)
    assert "would replace" in refused(*predict, f"{rows}[:1]", f"--output={tmp_path}/red/../rows.csv", "--overwrite")
    assert "would replace" in refused(
        "evaluate", f"--workdir={copied}", f"--figures={copied}/curves.png", "--overwrite"
    )
    assert "would replace" in refused("export", f"--workdir={copied}", f"--output={copied}/checkpoints/40/a")
    assert toys.snapshot(tmp_path) == before


@pytest.mark.parametrize("name", ["runs.csv", "gain.md", "gain.csv"])
def test_a_report_and_an_audit_replace_only_their_own_files(toy, tmp_path, refused, name):
    command = ["report", os.path.join(os.path.dirname(__file__), "stored/0.2/runs.csv"), f"--output={tmp_path}"]
    for path in (tmp_path / name.replace("gain", "quickstart"), tmp_path / "audit.html"):
        path.write_text("mine")
    assert "--overwrite" in refused(*command) and "--overwrite" in refused("audit", *toys.flags(toy, tmp_path))
    assert main([*command, "--overwrite"]) == main(command) == 0


def test_a_run_inside_the_folder_of_classes_is_no_class(trained, tmp_path):
    toys.write_folders(tmp_path, *toys.coloured(6, 0))
    shutil.copytree(trained, tmp_path / "runs/photos")
    assert open_source(tmp_path).class_names == ("blue", "green", "red")
