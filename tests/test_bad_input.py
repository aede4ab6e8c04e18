import fcntl
import subprocess
import sys

import jax
import numpy as np
import pytest

import upr
from tests import toys
from upr import config, files


@pytest.fixture(autouse=True)
def _nothing_compiles(trained):
    compiled = []

    def listen(event, *_, **__):
        if "backend_compile" in event:
            compiled.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield
    jax.monitoring.unregister_event_duration_listener(listen)
    assert not compiled


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--config.prescription.prob=0.1", "config.prescription.prob"),
        ("--config.prescription.p=1", "prescription.p is 1.0; give a value in [0, 1)"),
        ("--config.prescription.p=-0.1", "prescription.p is -0.1"),
        ("--config.prescription.p=nan", "give a finite number"),
        ("--config.prescription.method=dustbun", "none, uniform, dustbin, background"),
        ("--config.data.universum=", "data.universum is empty"),
        ("--config.data.universum=absent.npy", "no file or folder absent.npy"),
        ("--config.train.batch_size=18", "4 devices cannot share"),
        ("--config.train.steps=2.5", "give a whole number"),
        ("--config.train.steps=0", "train.steps is 0"),
        ("--config.train.steps=1e9", "2^31"),
        ("--config.train.precision=float16", "float32, bfloat16"),
        ("--config.model.name=vgg", "convnet21"),
        ("--config.model.name=convnet21", "needs 32 or more"),
        ("--config.model.name=absent.py:Net", "no file absent.py"),
        ("--config.model.options={depth: 3}", "give a JSON object"),
        ('--config.model.options={"depth": 3}', "model.options does not fit FastNet"),
        ("--config.optimizer.name=sdg", "sgd, muon, adam, adamw"),
        ("--config.optimizer.schedule=halving", "train.halve_every is 0"),
        ('--config.optimizer.options={"momentun": 0.5}', "check optimizer.options"),
        ("--config.augmentation.ops=blur", "color_jitter"),
        ("--config.model.frozen", "no pretrained weights"),
        ("--config.test_views=3", "1, 2, 6, 144"),
        ("--config=absent", "quickstart"),
        ("--coordinator=127.0.0.1:1", "--processes"),
        ("stray", "does not expect stray"),
    ],
)
def test_a_bad_flag_is_refused_and_nothing_is_written(toy, tmp_path, refused, flag, cause):
    assert cause in refused(*toys.flags(toy, tmp_path / "run"), flag)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("field", ["data.train", "data.test"])
@pytest.mark.parametrize(("label", "cause"), [(3, "out of range"), (-1, "has no class"), (2**32, "out of range")])
def test_a_label_out_of_range_is_named(toy, tmp_path, refused, field, label, cause):
    images, labels = toys.coloured(9, 0)
    labels[7] = label
    line = refused(*toys.flags(toy | {field: toys.save(tmp_path / "bad.npz", images, labels)}, tmp_path / "run"))
    assert "bad.npz[7]" in line and cause in line


def test_a_folder_with_a_different_run_is_refused_and_kept(toy, copied, tmp_path, refused):
    before = toys.snapshot(copied)
    assert "its seed is 0, not 1" in refused(*toys.flags(toy, copied, seed=1))
    assert "its train.steps is 40, not 50" in refused(*toys.flags(toy, copied, train__steps=50))
    images, labels = toys.coloured(90, 0)
    images[50, 3, 3, 0] ^= 1
    changed = toy | {"data.train": toys.save(tmp_path / "changed.npz", images, labels)}
    assert "its data.train had other images" in refused(*toys.flags(changed, copied))
    assert toys.snapshot(copied) == before


def test_someone_elses_files_are_not_overwritten(toy, tmp_path, refused):
    (tmp_path / "results.json").write_text("mine")
    assert "has a results.json of its own" in refused(*toys.flags(toy, tmp_path))


def test_a_second_run_in_one_folder_is_refused(toy, tmp_path, refused):
    with files.locked(tmp_path):
        assert "Another process" in refused(*toys.flags(toy, tmp_path))
        # NFS and Lustre pass on a lock only if it is on a regular file.
        with (tmp_path / ".lock").open("a") as file, pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_two_writers_of_one_file_do_not_share_a_temporary(tmp_path):
    with files.replacing(tmp_path / "file") as first:
        first.write_text("first")
        files.write_text(tmp_path / "file", "second")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]


@pytest.mark.parametrize(("field", "source"), [("validation", "train"), ("test", "train"), ("unknown", "universum")])
def test_a_set_that_is_trained_on_is_refused(toy, tmp_path, refused, field, source):
    overlapping = toy | {f"data.{field}": toy[f"data.{source}"] + "[-30:]"}
    assert "trains on 30 of the 30" in refused(*toys.flags(overlapping, tmp_path))


def test_a_bucket_is_refused_at_once(toy, tmp_path, monkeypatch, refused):
    monkeypatch.chdir(tmp_path)
    for command in (["train", "--config=quickstart"], ["sweep", "--sweep=quickstart"], ["evaluate"]):
        assert "cannot write to buckets" in refused(*command, "--workdir=gs://bucket/run")
    with pytest.raises(upr.InputError, match="buckets"):
        upr.train(toys.config(toy), "gs://bucket/run")
    assert not list(tmp_path.iterdir())


def test_a_run_of_a_newer_format_is_refused(copied, refused):
    files.write_json(copied / "run.json", files.read_json(copied / "run.json") | {"format": 99})
    assert "format 99" in refused("evaluate", f"--workdir={copied}")


@pytest.mark.parametrize("name", ["run.json", "results.json"])
@pytest.mark.parametrize("content", ["", "[]", '{"format": 1}'])
def test_a_damaged_file_of_a_run_is_named(toy, copied, refused, name, content):
    (copied / name).write_text(content)
    assert f"{name} is damaged" in refused(*toys.flags(toy, copied))


def test_a_model_too_large_for_memory_is_refused_before_it_is_made(toy, tmp_path):
    with pytest.raises(upr.InputError, match=r"GiB, and a device has .*; lower model\.width"):
        upr.train(toys.config(toy, model__width=3000), tmp_path)


def test_commands_name_what_they_lack(tmp_path, refused):
    assert "no command trian" in refused("trian")
    assert "--config is missing" in refused("train")
    assert "holds no run" in refused("evaluate", f"--workdir={tmp_path}")
    assert "no folder" in refused("evaluate", f"--workdir={tmp_path}/typo") and not (tmp_path / "typo").exists()


def test_mistakes_in_python_and_in_config_files_are_named(tmp_path):
    with pytest.raises(upr.InputError, match=r"did you mean train\.steps"):
        upr.load_config("quickstart", {"train.step": 3})
    path = tmp_path / "mine.py"
    path.write_text("import upr\ndef get_config():\n    c = upr.Config()\n    c.train.stpes = 3\n    return c\n")
    with pytest.raises(upr.InputError, match="stpes"):
        upr.load_config(path)
    assert config.override(upr.Config(), {"seed": np.int64(3), "data.train": path}).data.train == str(path)


def test_help_does_not_import_jax():
    code = "import sys, upr.main as m; [m.main([c, '--help']) for c in m.COMMANDS]; sys.exit('jax' in sys.modules)"
    assert (
        "--config.prescription.p"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, text=True).stdout
    )


def test_a_wrong_path_is_refused_before_jax_is_imported(tmp_path):
    commands = [
        ["--config=quickstart", "--config.data.universum=digits:pool + absent[:5]"],
        ["audit", "--config=quickstart", "--config.data.test=absent"],
        ["evaluate", "--workdir=.", "--unknown=absent"],
        ["calibrate", "--workdir=.", "--data=absent"],
        ["complexity", "--workdir=.", "--data=absent"],
        ["prepare", "--data=absent", "--output=out"],
        ["predict", "--workdir=.", "absent"],
        ["report", "absent"],
    ]
    code = f"import sys, upr.main as m; sys.exit([m.main(c) for c in {commands}] != [1] * 8 or 'jax' in sys.modules)"
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, text=True, cwd=tmp_path).stderr
    assert said.count("There is no file or folder absent; check the path.") == 8 and not list(tmp_path.iterdir())
