import itertools
import json
import shutil
import signal
import subprocess

import jax
import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import upr
from tests import toys
from tests.toys import PAPER, advanced, assert_same_path
from upr import recipe, runtime
from upr.composer import Position
from upr.data import feeds, source
from upr.errors import Diverged
from upr.forward import Forward
from upr.main import main
from upr.models import layers
from upr.runs import folder as run_folder
from upr.training import trainer

MUON_ROUNDING = 0.02  # Muon amplifies it, to a share of the update that differs between compilers: up to 0.006.


def test_a_run_learns_and_leaves_its_results_logs_and_pictures(trained):
    results = toys.results(trained)
    assert (results["step"], results["resumed_from"], results["test_images"]) == (40, 0, 41)
    assert results["labeled_seen"] + results["universum_seen"] == 40 * 16
    assert 90 < results["universum_seen"] < 170
    assert results["test_error"] < 10 and results["gap"] == results["test_error"] - results["train_error"]
    assert results["images_per_second"] > 0
    log = [json.loads(line) for line in (trained / "log.jsonl").read_text().splitlines()]
    assert [record["step"] for record in log] == [10, 20, 30, 40, 40] and log[3]["loss"] < log[0]["loss"]
    for name in ("curves.png", "batch.png"):
        assert np.asarray(Image.open(trained / name)).std() > 5

    (events,) = (trained / "tensorboard").iterdir()
    losses = {event.step: event.value for event in EventAccumulator(str(events)).Reload().Scalars("loss")}
    assert losses == pytest.approx({record["step"]: record["loss"] for record in log[:4]})


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("changes", "tolerance"), [({}, MUON_ROUNDING), (PAPER, 2e-3)], ids=["batch norm and Muon", "dropout and SGD"]
)
def test_one_and_four_devices_end_at_the_same_weights(toy, changes, tolerance):
    config = toys.config(toy, **changes)
    assert_same_path(advanced(config, 1, [1] * 4), advanced(config, 4, [1] * 4), tolerance)


@pytest.mark.cpu
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_gpus_path_trains_as_the_cpus_does(toy, monkeypatch, precision):
    config = toys.config(toy, train__precision=precision)
    expected = advanced(toys.config(toy), 4, [1] * 3)
    monkeypatch.setattr(runtime, "on_cpu", lambda: False)
    monkeypatch.setattr(runtime, "on_gpu", lambda: True)
    monkeypatch.delattr(layers.cpu_convolution, "correlate")
    assert_same_path(expected, advanced(config, 4, [3]), MUON_ROUNDING if precision == "float32" else 0.25)


@pytest.mark.cpu
def test_a_gpu_keeps_kernels_in_cudnns_order_and_saves_them_in_flaxs(toy, trained, copied, monkeypatch):
    shutil.rmtree(copied / "checkpoints/40")
    (copied / "results.json").unlink()
    monkeypatch.setattr(runtime, "on_cpu", lambda: False)
    monkeypatch.setattr(runtime, "on_gpu", lambda: True)
    assert toys.trainer(toys.config(toy)).state.variables["params"]["whiten"]["kernel"].shape == (24, 2, 2, 3)
    assert upr.train(toys.config(toy), copied)["resumed_from"] == 20
    np.testing.assert_allclose(toys.weights(copied), toys.weights(trained), atol=0.02)


@pytest.mark.parametrize("deterministic", [True, False])
def test_a_gpu_is_asked_to_be_deterministic_unless_the_config_says_not(toy, monkeypatch, deterministic):
    asked, jit = [], jax.jit
    monkeypatch.setattr(runtime, "on_cpu", lambda: False)
    monkeypatch.setattr(runtime, "on_gpu", lambda: True)
    monkeypatch.setattr(
        jax, "jit", lambda *a, compiler_options=None, **k: asked.append(compiler_options) or jit(*a, **k)
    )
    toys.trainer(toys.config(toy, train__steps=7, **({} if deterministic else {"train__deterministic": False})))
    assert ({"xla_gpu_exclude_nondeterministic_ops": True} in asked) == deterministic


def test_streaming_and_several_steps_a_call_change_nothing(toy):
    streamed = toys.config(toy, data__resident_gib=0, train__steps_per_call=3)
    assert_same_path(advanced(toys.config(toy), 4, [1] * 8), advanced(streamed, 4, [3, 2, 3]))


def test_a_streamed_step_reads_one_batch_and_a_host_only_its_slots(toy, monkeypatch):
    training, counts, read = toys.trainer(toys.config(toy)), [], source.Source.read
    monkeypatch.setattr(
        source.Source, "read", lambda self, index, frame: counts.append(len(index)) or read(self, index, frame)
    )
    monkeypatch.setattr(feeds, "_SEGMENT", 4)

    def streamed(slots):
        counts.clear()
        batches = feeds.host_batches(training.composer, training.host_pools, training.data, Position(2, 5), 12, slots)
        return np.stack([batch.canvas for batch in batches]), sum(counts)

    (whole, all_read), (half, half_read) = streamed(slice(0, 16)), streamed(slice(8, 16))
    assert (all_read, half_read) == (10 * 16, 10 * 8)
    np.testing.assert_array_equal(half, whole[:, 8:])


@pytest.mark.cpu
@pytest.mark.parametrize(("lacks", "expected"), [(True, "float32"), (False, "bfloat16")])
def test_bfloat16_is_used_only_where_the_processor_has_it(toy, monkeypatch, lacks, expected):
    monkeypatch.setattr(runtime, "_cpu_lacks_bfloat16", lambda: lacks)
    assert np.dtype(recipe.build(toys.config(toy, train__precision="bfloat16"), 3, None).dtype).name == expected


def test_bfloat16_follows_float32(toy, monkeypatch):
    monkeypatch.setattr(runtime, "_cpu_lacks_bfloat16", lambda: False)
    wide = PAPER | {"model__width": 1 / 4, "train__batch_size": 32}
    single, half = (advanced(toys.config(toy, train__precision=p, **wide), 1, [1]) for p in ("float32", "bfloat16"))
    assert not np.array_equal(single[1], half[1])
    assert_same_path(single, half, 0.3)


def test_a_run_that_is_stopped_and_killed_ends_bit_for_bit_like_an_unbroken_one(toy, tmp_path):
    changes, broken = {"train__steps": 600, "train__checkpoint_every": 50}, tmp_path / "broken"
    upr.train(toys.config(toy, **changes), tmp_path / "unbroken")

    def saved():
        return max(run_folder.saved_steps(broken), default=0)

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGKILL):
        before, process = saved(), toys.start(toys.flags(toy, broken, **changes))
        toys.wait_for(lambda before=before: saved() > before, process)
        process.send_signal(number)
        _, errors = process.communicate(timeout=60)
        if number != signal.SIGKILL:
            assert process.returncode == 128 + number
            assert errors.splitlines()[-1].startswith(f"Stopped and saved at step {saved()};")
    last = saved()
    results = upr.train(toys.config(toy, **changes), broken)

    assert 0 < last == results["resumed_from"] < 600
    assert results["universum_seen"] == toys.results(tmp_path / "unbroken")["universum_seen"]
    np.testing.assert_array_equal(toys.weights(broken), toys.weights(tmp_path / "unbroken"))
    steps = [json.loads(line)["step"] for line in (broken / "log.jsonl").read_text().splitlines()][:-1]
    assert steps == sorted(set(steps))


def test_a_run_resumes_on_another_device_count_with_its_data_moved(toy, trained, copied, tmp_path):
    shutil.rmtree(copied / "checkpoints/40")
    (copied / "results.json").unlink()
    moved = toy | {"data.train": shutil.copy(toy["data.train"], tmp_path / "moved.npz")}
    assert upr.train(toys.config(moved), copied, devices=jax.devices()[:1])["resumed_from"] == 20
    np.testing.assert_allclose(toys.weights(copied), toys.weights(trained), atol=0.02)


def test_running_a_finished_run_again_changes_nothing(toy, copied, capsys):
    before = toys.snapshot(copied)
    assert main(toys.flags(toy, copied)) == 0
    assert "test error" in capsys.readouterr().out
    assert toys.snapshot(copied) == before


@pytest.mark.parametrize("damage", ["cut", "changed"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(toy, trained, copied, capsys, damage):
    (copied / "results.json").unlink()
    # Which of these hold arrays depends on timing. Arrays come first in a file, and what follows may never be read.
    for path in (copied / "checkpoints/40/variables").glob("ocdbt.process_0/d/*"):
        content = path.read_bytes()
        path.write_bytes(content[:100] + (b"" if damage == "cut" else bytes(64) + content[164:]))
    assert upr.train(toys.config(toy), copied)["resumed_from"] == 20
    assert "step 40 is damaged" in capsys.readouterr().err
    np.testing.assert_array_equal(toys.weights(copied), toys.weights(trained))


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(toy, tmp_path, monkeypatch):
    advance = trainer.Trainer.advance

    def poisoned(self, count):
        if self.step == 25:
            self.state = self.state._replace(variables=jax.tree.map(lambda x: x * np.nan, self.state.variables))
        return advance(self, count)

    monkeypatch.setattr(trainer.Trainer, "advance", poisoned)
    with pytest.raises(Diverged, match="checkpoint of step 20 is kept"):
        upr.train(toys.config(toy), tmp_path)
    assert not (tmp_path / "results.json").exists()
    assert upr.load(tmp_path).trained.step == 20 and np.isfinite(toys.weights(tmp_path)).all()


def test_a_reader_that_dies_mid_stream_stops_the_run_and_it_resumes_the_same(toy, trained, tmp_path, monkeypatch):
    calls, read_slots, config = itertools.count(), feeds.TrainingSet.read, toys.config(toy, data__resident_gib=0)

    def dying(*arguments):
        if next(calls) == 33:
            raise OSError("Input/output error")
        return read_slots(*arguments)

    monkeypatch.setattr(feeds.TrainingSet, "read", dying)
    with pytest.raises(OSError, match="Input/output error"):
        upr.train(config, tmp_path)
    assert upr.train(config, tmp_path)["resumed_from"] == 20
    np.testing.assert_allclose(toys.weights(tmp_path), toys.weights(trained), atol=0.02)


def test_a_full_disk_gets_one_line_and_the_run_resumes_the_same(toy, trained, tmp_path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("cannot make a mount namespace")
    # There is room for one checkpoint and a half. The last pictures and results are never reached.
    second, whole = (
        sum(
            -(-p.stat().st_size // 4096)
            for p in f.rglob("*")
            if p.is_file() and p.name not in ("curves.png", "results.json")
        )
        for f in (trained / "checkpoints/40", trained)
    )
    (disk := tmp_path / "disk").mkdir()
    script = f'mount -t tmpfs -o nr_blocks={whole - second // 2} none "$0"; "$@"; s=$?; cp -r "$0" "$0.copy"; exit $s'
    process = toys.start(toys.flags(toy, disk), prefix=["unshare", "-rm", "sh", "-c", script, disk])
    errors = process.communicate(timeout=180)[1]
    assert process.returncode == 1 and "Traceback" not in errors and "No space left" in errors.splitlines()[-1], errors
    assert upr.train(toys.config(toy), tmp_path / "disk.copy")["resumed_from"] == 20
    np.testing.assert_array_equal(toys.weights(tmp_path / "disk.copy"), toys.weights(trained))


@pytest.mark.pictures
def test_a_run_with_the_papers_schedule_can_be_made_longer(toy, tmp_path):
    for folder, steps in (("once", 6), ("twice", 3), ("twice", 6)):
        results = upr.train(toys.config(toy, train__halve_every=2, train__steps=steps), tmp_path / folder)
    assert (results["resumed_from"], results["step"]) == (3, 6)
    np.testing.assert_array_equal(toys.weights(tmp_path / "once"), toys.weights(tmp_path / "twice"))


def test_the_quickstart_prints_both_runs_side_by_side(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["--config=configs/quickstart.py", "--config.train.steps=60"]) == 0
    table = capsys.readouterr().out.splitlines()
    both = [toys.results(tmp_path / "runs/quickstart" / name) for name in ("baseline", "")]
    assert "no pool" in table[0] and "dustbin" in table[0]
    assert next(row for row in table if "AUROC" in row).split()[-2:] == [f"{run['auroc']:.2f}" for run in both]
    assert both[0]["universum_seen"] == 0 < both[1]["universum_seen"] and both[1]["test_error"] < 20


@pytest.mark.cpu
def test_scoring_keeps_to_the_devices_that_it_was_given(toy, tmp_path, monkeypatch):
    used, stream = set(), Forward.stream
    monkeypatch.setattr(
        Forward, "stream", lambda self, *a, **k: used.update(self.mesh.devices) or stream(self, *a, **k)
    )
    upr.train(toys.config(toy, train__steps=2, **PAPER), tmp_path, devices=jax.devices()[2:3])
    upr.load(tmp_path, devices=jax.devices()[2:3]).evaluate()
    assert used == {jax.devices()[2]}
