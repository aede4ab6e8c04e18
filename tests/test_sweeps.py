import contextlib
import csv
import dataclasses
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import stats

import upr
from tests import toys
from upr import files, models, recipe
from upr.main import main
from upr.studies import curves, grid, records, statistics, sweep
from upr.studies.records import Record
from upr.training import trainer

ROOT = Path(__file__).parents[1]


def write_sweep(path, toy, **fields):
    fields = {"config": "cifar10_small", "settings": toys.SETTINGS | toy | {"train.steps": 6}, "seeds": [0]} | fields
    path.write_text(f"import upr\ndef get_sweep():\n    return upr.Sweep(**{fields!r})\n")
    return f"--sweep={path}"


def trials(stand_ins=None, **fields):
    return grid.trials(upr.Sweep(**{"config": "cifar10_small", "seeds": [0]} | fields), {}, stand_ins or {})


def test_runs_without_a_pool_are_shared_and_labeled_examples_can_be_held_equal():
    found = trials(grid={"prescription.p": [0, 0.2, 0.5]}, equal="labeled", settings={"train.steps": 1000})
    assert [t.config.train.steps for t in found] == [1000, 1000, 1000, 1250, 1000, 2000]
    assert len({t.folder for t in found}) == 3 and found[1].folder == found[0].folder == found[4].folder


def test_a_stand_in_keeps_slices_and_joins_and_replaces_only_whole_names():
    settings = {"data.universum": "tfds:cifar10:train[9:] + tfds:cifar10:train:other + tfds:cifar10:train"}
    data = trials({"tfds:cifar10:train": r"a\1.npz"}, settings=settings)[1].config.data
    assert (data.train, data.universum) == (r"a\1.npz[:4000]", r"a\1.npz[9:] + tfds:cifar10:train:other + a\1.npz")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"grid": {"prescription.p": 0.2}}, "give a list"),
        ({"seeds": [1, 1]}, "different values"),
        ({"grid": {"prescription.q": [0.2]}}, "did you mean"),
        ({"grid": {"prescription.p": [0.2, 1.5]}}, r"in \[0, 1\)"),
        ({"grid": {"prescription.method": ["none"]}}, "two places"),
        ({"columns": ["none"]}, "give a dict"),
        ({"tune": {"train.learning_rate": [0.1]}}, "data.validation is empty"),
        ({"stand_ins": {"tfds:cifar": "x"}}, "No run of the sweep reads"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_run(fields, cause):
    with pytest.raises(upr.InputError, match=cause):
        trials(**fields)


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "configs/sweeps").glob("[!_]*.py")))
def test_the_manual_gives_each_shipped_sweeps_runs_and_cost(name, capsys):
    assert main(["sweep", f"--sweep={name}", "--cost"]) == 0
    count, _, cost = capsys.readouterr().out.split()[:3]
    (line,) = (line for line in (ROOT / "docs/sweeps.md").read_text().splitlines() if line.startswith(f"| `{name}`"))
    assert line.endswith(f"| {count} | {cost} |")


def test_operations_match_hand_arithmetic():
    config = upr.load_config("cifar10", {"model.name": "convnet9"})
    convolutions = 28**2 * 25 * 3 + 1024 * (10**2 * 25 + 9 * (8**2 + 6**2 + 4**2 + 2**2))
    assert models.operations(recipe.backbone_of(config, recipe.architecture_of(config)), 32) == 2 * (
        1024 * convolutions + 1024 * 2048 + 2048**2
    )
    stock = runpy.run_path(str(ROOT / "examples/own_network.py"))["SmallNet"](channels=5)
    assert models.operations(stock, 8) == 2 * 9 * (4**2 * 3 * 5 + 2**2 * 5 * 10)


def test_a_sweep_splits_goes_past_failures_resumes_and_compiles_once(toy, tmp_path, monkeypatch, capsys):
    columns = {"dustbin": {}, "broken": {"data.universum": str(tmp_path / "later.npz"), "prescription.p": 0.4}}
    command = ["sweep", write_sweep(tmp_path / "s.py", toy, columns=columns, seeds=[0, 1]), f"--workdir={tmp_path}/s"]
    made = set()
    monkeypatch.setattr(trainer.Trainer, "__enter__", lambda self: made.add(self._train_step) or self)

    def finished():
        return sorted(path.parent.name.split("_")[0] for path in (tmp_path / "s").glob("*/results.json"))

    assert main([*command, "--parts=4", "--part=2"]) == 0 and finished() == ["dustbin-seed-1"]
    assert main(command) == 1 and finished() == ["dustbin-seed-0", "dustbin-seed-1"]
    assert "2 of the runs failed" in capsys.readouterr().err.splitlines()[-1]
    assert "2 of the 4 trials have not finished" in upr.report([tmp_path / "s"], tmp_path / "early")[0]

    shutil.copy(toy["data.universum"], tmp_path / "later.npz")
    first, second = sorted((tmp_path / "s").glob("dustbin*"))
    before = toys.snapshot(first)
    (second / "results.json").unlink()
    with files.locked(second):
        assert upr.run_sweep(tmp_path / "s.py", tmp_path / "s").busy == [second.name]
    assert main(command) == 0 and len(finished()) == 4
    assert toys.snapshot(first) == before and toys.results(second)["resumed_from"] == 6
    assert [step._cache_size() for step in made] == [1]

    assert main(["report", str(tmp_path / "s")]) == 0
    assert "95% interval" in capsys.readouterr().out
    kept = records.read(tmp_path / "s/report/runs.csv")
    assert kept[0].figures["test_error"] == pytest.approx(toys.results(first)["test_error"], abs=1e-4)
    with pytest.raises(upr.InputError, match="different run"):
        sweep.run_sweep(tmp_path / "s.py", tmp_path / "s", {"train.batch_size": 8})


def record(column, seed, test, *, row="CIFAR-10", point=None, tuned=None, validation=0.0):
    figures = {"train_error": 1.0, "test_error": test, "gap": test - 1, "validation_error": validation}
    return Record("small", "steps", row, column, point or {}, tuned or {}, seed, figures)


@given(st.lists(st.tuples(st.integers(1, 1000), st.integers(1, 1000)), min_size=2, max_size=8))
def test_differences_are_paired_by_seed_with_students_interval(pairs):
    theirs, ours = np.transpose(pairs) / 10
    found = [record("none", seed, value) for seed, value in enumerate(theirs.tolist())] + [record("dustbin", 99, 0.0)]
    found += reversed([record("dustbin", seed, value) for seed, value in enumerate(ours.tolist())])
    difference = statistics.lines(found)[0][1].difference()
    margin = stats.t.ppf(0.975, len(pairs) - 1) * np.std(ours - theirs, ddof=1) / np.sqrt(len(pairs))
    assert difference[:2] == pytest.approx((np.mean(ours - theirs), margin), abs=1e-9)


def test_tuning_follows_the_validation_error_and_not_the_test_error():
    found = [record("none", 0, test, tuned={"a": test}, validation=30 - test) for test in (10.0, 20.0, 15.0)]
    assert statistics.lines(found)[0][0].mean("test_error").value == 20


def test_a_report_has_table_3s_shape_the_papers_figures_and_a_verdict(tmp_path):
    errors = {"none": (20.0, 21.0, 22.0), "dustbin": (18.0, 18.9, 20.1)}
    records.write(tmp_path / "in.csv", [record(c, s, e) for c in errors for s, e in enumerate(errors[c])])
    (page,) = upr.report([tmp_path / "in.csv"], tmp_path)
    assert "dustbin is lower than that of none: −2.00 points (95% interval −2.25 to −1.75, 3 seeds)" in page
    assert "| CIFAR-10 | 1.00 | 21.00 | 20.00 | 1.00 | 19.00 | 18.00 |" in page
    assert "| CIFAR-10, the paper's | 0.00 | 7.02 | 7.02 | 0.07 | 6.66 | 6.59 |" in page
    assert r"CIFAR-10 & dustbin & 3 & 19.00 & 1.05 & $-$2.00 &" in (tmp_path / "small.tex").read_text()
    *_, row = csv.DictReader((tmp_path / "small.csv").read_text().splitlines())
    assert (row["difference"], row["difference_high"], row["papers_test_error"]) == ("-2.0", "-1.7516", "6.66")


def test_imagenet_also_gets_the_top_5_row(trained, toy, tmp_path):
    found = trials(rows={"ImageNet": {}}, columns=grid.methods("dustbin"), settings=toys.SETTINGS | toy)
    records.write_index(tmp_path, "large", "steps", found)
    assert toys.results(trained)["train_top5_error"] == 0  # It has three classes.
    top_5 = {"train_top5_error": 3.0, "test_top5_error": 14.5}
    files.write_json(tmp_path / found[0].folder / "results.json", toys.results(trained) | top_5)
    (page,) = upr.report([tmp_path], tmp_path / "report")
    assert "| ImageNet, top-5 | 3.00 | 14.50 | 11.50 |\n| ImageNet, top-5, the paper's | 2.83 | 13.35 | 10.52 |" in page
    assert upr.report([tmp_path / "report/runs.csv"], tmp_path / "again") == [page]


def test_names_stay_text_in_every_format_and_curves_are_drawn(tmp_path):
    name = r"=cmd|\input{x} & <b>50%_"
    found = [record(c, 0, 10 + p, row=name, point={"prescription.p": p}) for c in ("none", "$x$") for p in (0, 0.5)]
    found = [dataclasses.replace(each, sweep="../up") for each in found]
    records.write(tmp_path / "in.csv", found)
    assert records.read(tmp_path / "in.csv") == found
    (page,) = upr.report([tmp_path / "in.csv"], tmp_path / "out")
    assert r"=cmd\|\\input{x} \& \<b\>50%\_, p = 0.5" in page and "one seed gives no intervals" in page
    latex = r"=cmd\textbar{}\textbackslash{}input\{x\} \& \textless{}b\textgreater{}50\%\_"
    assert latex in (tmp_path / "out/_up.tex").read_text()
    assert list(csv.reader((tmp_path / "out/_up.csv").read_text().splitlines()))[1][0].startswith("'=cmd")
    assert np.asarray(Image.open(tmp_path / "out/_up.png")).std() > 5


def test_numbered_rows_are_an_axis():
    def field(*rows):
        cells = [line[0] for line in statistics.lines([record("none", 0, 10.0, row=row) for row in rows])]
        return curves.axis(curves.rows_as_grid(cells))

    assert (field("share 0", "share 0.5"), field("a 1", "b 2"), field("share 0", "other")) == ("share", None, None)


@given(st.data())
def test_a_damaged_file_of_runs_is_read_or_refused(tmp_path_factory, data):
    path = tmp_path_factory.mktemp("fuzz") / "in.csv"
    records.write(path, [record(column, seed, 10.0) for column in ("none", "dustbin") for seed in (0, 1)])
    cells = list(csv.reader(path.read_text().splitlines()))
    row, column = data.draw(st.integers(0, 4)), data.draw(st.integers(0, 15))
    cells[row][column] = data.draw(st.sampled_from(["", "nan", "[]", "1e999", json.dumps({"a": [1]})]) | st.text())
    files.write_csv(path, cells[0], cells[1:])
    with contextlib.suppress(upr.InputError):
        assert upr.report([path], path.parent / "out")


def test_the_manuals_tables_are_what_report_makes_of_the_committed_runs(tmp_path):
    manual = (ROOT / "docs/results.md").read_text() + (ROOT / "docs/pools.md").read_text()
    made = "".join(upr.report([ROOT / "docs/runs.csv"], tmp_path)).splitlines()
    shown = [line for block in manual.split("<!-- report -->\n")[1:] for line in block.split("\n\n")[0].splitlines()]
    assert len(shown) > 20 and [line for line in shown if line not in made] == []


def test_a_report_prints_where_the_locale_is_ascii(tmp_path):
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "upr.main", "report", ROOT / "docs/runs.csv", f"--output={tmp_path}"]
    assert b"\\u2212" in subprocess.run(command, env=ascii_only, capture_output=True, check=True).stdout
    assert "\N{MINUS SIGN}" in (tmp_path / "gain.md").read_text(encoding="utf-8")


def test_a_report_refuses_seeds_that_ran_on_other_data_and_shows_the_p_that_was_used(trained, toy, tmp_path):
    found = trials(columns={"dustbin": {}}, seeds=[0, 1], settings=toys.SETTINGS | toy)
    records.write_index(tmp_path, "mixed", "steps", found)
    for trial in found:
        shutil.copytree(trained, tmp_path / trial.folder, ignore=shutil.ignore_patterns("checkpoints"))
        files.write_json(
            tmp_path / trial.folder / "results.json", toys.results(trained) | {"in_class_share": 0.5, "p": 0.049}
        )
    assert "| 0.50 | 0.049 |" in upr.report([tmp_path], tmp_path / "report")[0]
    stored = files.read_json(path := tmp_path / found[1].folder / "run.json")
    for name in ("train", "universum"):
        files.write_json(path, stored | {"fingerprints": stored["fingerprints"] | {name: "other"}})
        with pytest.raises(upr.InputError, match=f"had different {name} data"):
            upr.report([tmp_path], tmp_path / "report")
