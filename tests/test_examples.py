"""The programs in examples/, and the ways in which a researcher extends upr."""

import dataclasses
import json
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import upr
from tests import toys
from upr import losses, objectives, optim
from upr.main import main

ROOT = Path(__file__).parents[1]
NETWORK = ROOT / "examples/own_network.py"


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    """Runs one, and returns the figures that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return {name: float(value) for name, value in re.findall(r"(?m)^(.+): ([\d.]+)$", capsys.readouterr().out)}

    return run


def test_the_manual_shows_each_example_whole():
    manual = (ROOT / "docs/extending.md").read_text()
    assert [path.read_text() in manual for path in (ROOT / "examples").glob("*.py")] == [True] * 4


def test_a_stock_flax_network_goes_from_training_to_export_on_four_devices(example):
    assert jax.device_count() == 4 and example("own_network.py")["test error"] < 5
    images = toys.noise(3, 0, (16, 16))
    found = jax.export.deserialize(bytearray(Path("runs/own_network/model.jax").read_bytes())).call(images)
    expected = upr.load("runs/own_network", trust_code=True).predict(images)
    np.testing.assert_allclose(found["confidence"], [row.confidence for row in expected], atol=1e-4)


@pytest.mark.pictures
def test_a_two_view_objective_trains_and_logs_its_own_metric(example):
    assert example("consistency.py")["test error"] < 5
    log = [json.loads(line) for line in Path("runs/consistency/log.jsonl").read_text().splitlines()]
    assert 0 < log[-2]["disagreement"] < max(record.get("disagreement", 0) for record in log)


def test_a_new_score_is_fitted_and_measured_from_python_and_the_command(example, tmp_path):
    folder = shutil.copytree(ROOT / "tests/stored/0.2/run", tmp_path / "run")
    auroc = example("new_score.py", folder)["nearest_mean AUROC"]
    del upr.scores.SCORES["nearest_mean"]
    score = f"--score={ROOT}/examples/new_score.py:nearest_mean"
    assert main(["evaluate", f"--workdir={folder}", "--unknown=digits:unseen", score, "--output=report.json"]) == 0
    (unknown,) = json.loads(Path("report.json").read_text())["unknown"]
    assert unknown["by_score"]["nearest_mean"]["auroc"] == auroc > 75 and auroc != unknown["auroc"]


def test_the_composer_and_losses_work_in_a_plain_loop_and_import_only_jax(example):
    assert example("own_loop.py")["error, with 5 to 9 as none of the above"] < 8
    code = "import sys, upr.composer, upr.objectives, upr.scores; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, text=True).stdout.split()
    assert not {"flax", "optax", "grain", "orbax", "PIL", "absl", "upr.data"} & set(imported)


def own(toy, path=NETWORK, **changes):
    return toys.config(toy, model__name=f"{path}:SmallNet", train__learning_rate=0.01, **changes)


def test_stock_batch_norm_and_dropout_give_the_same_weights_on_one_and_four_devices(toy):
    toys.assert_same_path(*(toys.advanced(own(toy), devices, [1] * 4) for devices in (1, 4)), tolerance=1e-4)


@pytest.mark.cpu
def test_a_modules_own_randomness_differs_by_device_and_its_collections_do_not(toy, tmp_path):
    (tmp_path / "net.py").write_text(
        "import flax.linen as nn, jax, jax.numpy as jnp\n"
        "class SmallNet(nn.Module):\n"
        "    @nn.compact\n"
        "    def __call__(self, x, *, train):\n"
        "        seen = self.variable('seen', 'moments', jnp.zeros, 2)\n"
        "        if train:\n"
        "            seen.value = jax.random.uniform(self.make_rng('dropout')) ** jnp.array([1, 2])\n"
        "        return nn.Dense(4)(x.mean(axis=(1, 2)))\n"
    )
    with toys.trainer(own(toy, tmp_path / "net.py")) as trainer:
        trainer.advance(1)
        copies = [
            shard.data.tolist() for shard in trainer.state.variables["seen"]["backbone"]["moments"].addressable_shards
        ]
    mean, mean_square = copies[0]
    assert copies == [copies[0]] * 4 and mean_square - mean**2 > 1e-3


def test_a_runs_code_is_kept_with_it_and_never_run_unasked(toy, tmp_path, refused):
    path, folder = shutil.copy(NETWORK, tmp_path / "net.py"), tmp_path / "run"
    upr.train(own(toy, path, train__steps=2), folder)
    path.write_text(NETWORK.read_text() + "# A remark.\n")
    upr.train(own(toy, path, train__steps=2), folder)
    path.write_text(NETWORK.read_text().replace("nn.relu", "nn.gelu"))
    with pytest.raises(upr.InputError, match="differs from its"):
        upr.train(own(toy, path, train__steps=2), folder)

    path.unlink()
    (copy,) = folder.rglob("*.py")
    copy.write_text(NETWORK.read_text() + f"open({str(tmp_path / 'ran')!r}, 'w').close()\n")
    for command in (["evaluate"], ["export"], ["complexity"], ["predict", toy["data.test"]]):
        assert "--trust_code" in refused(*command, f"--workdir={folder}")
    assert not (tmp_path / "ran").exists()
    assert main(["predict", f"--workdir={folder}", "--trust_code", toy["data.test"]]) == 0

    copy.write_text(NETWORK.read_text().replace("2 * self.channels", "3 * self.channels"))
    assert "variables/params/head/kernel as float32[288, 4]" in refused("export", f"--workdir={folder}", "--trust_code")


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("from upr.models.base import Network", "No module named 'upr.models.base'"),
        ("from upr.models import NETWORKS", "cannot import name 'NETWORKS'"),
        (
            "import flax.linen as nn\nclass SmallNet(nn.Module):\n"
            "    def __call__(self, x, *, train):\n        return x.mean(axis=(0, 1))",
            r"must map \[N, H, W, 3\] to features",
        ),
        ("SmallNet = 3", "not a Flax Linen module"),
    ],
)
def test_a_network_for_the_old_layout_fails_loudly(toy, tmp_path, code, cause):
    (tmp_path / "net.py").write_text(code)
    with pytest.raises(upr.InputError, match=cause):
        upr.train(own(toy, tmp_path / "net.py"), tmp_path / "run")


def test_users_code_is_run_as_it_is_now(toy, tmp_path, monkeypatch):
    """Each function stays the same object, and reads a value that changes."""
    now = {"rate": 0.1, "sign": 1}

    def loss(logits, labels):
        return now["sign"] * losses.dustbin(logits, labels)

    monkeypatch.setitem(optim.OPTIMIZERS, "mine", lambda settings: optax.sgd(now["rate"]))
    monkeypatch.setitem(losses.PRESCRIPTIONS, "mine", lambda tau: losses.Prescription(1, loss, losses.energy))

    def moved(**changes):
        before, after, _ = toys.advanced(toys.config(toy, train__label_smoothing=0, **toys.PAPER, **changes), 1, [1])
        return after - before

    by_optimizer, by_loss = moved(optimizer__name="mine"), moved(prescription__method="mine")
    now.update(rate=0.0, sign=-1)
    assert by_optimizer.any() and not moved(optimizer__name="mine").any()
    np.testing.assert_allclose(moved(prescription__method="mine"), -by_loss, atol=1e-6)


def test_a_run_names_an_objective_that_is_missing_and_needs_no_optimiser_to_open(toy, tmp_path, monkeypatch):
    def mine(task):
        return dataclasses.replace(objectives.named("uniform", task), score=losses.energy)

    monkeypatch.setitem(objectives.OBJECTIVES, "mine", mine)
    monkeypatch.setitem(optim.OPTIMIZERS, "mine", optim.sgd)
    upr.train(own(toy, prescription__method="mine", optimizer__name="mine", train__steps=2), tmp_path)
    monkeypatch.delitem(optim.OPTIMIZERS, "mine")
    assert upr.load(tmp_path, trust_code=True).class_names == toys.CLASSES
    monkeypatch.delitem(objectives.OBJECTIVES, "mine")
    with pytest.raises(upr.InputError, match=r"'mine'.*run the code that adds it"):
        upr.load(tmp_path, trust_code=True)
