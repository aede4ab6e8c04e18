import csv
import html.parser
import json
import shutil
import signal

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage, stats

import upr
from tests import toys
from upr import trees
from upr.audit import duplicates, evidence, pilots, share, shortcuts
from upr.composer import Targets
from upr.data import opening, sketch_index, sketches
from upr.data.images import Frame
from upr.data.readers import arrays
from upr.forward import Predictions
from upr.main import main
from upr.pool import cleaning, sorting
from upr.pool.decisions import Decision
from upr.runs import folder as run_folder
from upr.runs.describe import load_data
from upr.studies import complexity
from upr.training.trainer import Trainer

DIGITS = {"data.train": "digits:train", "data.unknown": "digits:unseen", "prescription.clean": "auto"}
AUTO = {"prescription__clean": "auto", "train__steps": 60}


def scores(rng, count, centre, best=None):
    ranking = rng.integers(0, 4, (count, 1)) if best is None else np.full((count, 1), best)
    return Predictions(ranking, np.ones((count, 1)), {"method": rng.normal(centre, 1, count)})


def mixed(*parts):
    return trees.concatenate(parts)


@given(st.floats(0, 1), st.integers(0, 1000))
def test_the_estimate_finds_the_share(truth, seed):
    rng, inside = np.random.default_rng(seed), round(4000 * truth)
    found = share.estimate(scores(rng, 2000, 0), mixed(scores(rng, inside, 0), scores(rng, 4000 - inside, -3)), 4)
    assert found.share == pytest.approx(truth, abs=0.12) and found.by_class.sum() == pytest.approx(found.share)
    assert 0 <= found.interval[0] <= found.share <= found.interval[1] <= 1


def test_the_interval_covers_the_share():
    rng = np.random.default_rng(0)
    pools = (mixed(scores(rng, 400, 0), scores(rng, 600, -8)) for _ in range(200))
    intervals = np.array([share.estimate(scores(rng, 300, 0), pool, 4).interval for pool in pools])
    assert np.mean((intervals[:, 0] <= 0.4) & (intervals[:, 1] >= 0.4)) > 0.9 and np.diff(intervals).mean() < 0.2


def test_a_pool_of_only_the_hardest_class_is_not_taken_for_clean():
    rng = np.random.default_rng(0)
    known = mixed(scores(rng, 900, 5, best=0), scores(rng, 300, 0, best=1))
    found = share.estimate(known, mixed(scores(rng, 500, 0, best=1), scores(rng, 500, -4, best=1)), 2)
    np.testing.assert_allclose(found.by_class, [0, 0.5], atol=0.08)


@pytest.mark.parametrize("digits", [0, 8], ids=["with ties", "without"])
def test_in_class_images_have_uniform_ranks(digits):
    rng = np.random.default_rng(0)
    known, others = (
        s._replace(scores={"method": s.score.round(digits)}) for s in (scores(rng, 8000, 0), scores(rng, 2000, 0))
    )
    assert stats.kstest(share.ranks(known, others), "uniform").statistic < 0.04


def test_sorting_labels_the_sure_rejects_the_foreign_and_trusts_no_bad_judge():
    rng = np.random.default_rng(0)
    pool = mixed(scores(rng, 1000, 0), scores(rng, 1000, -1.5))
    found = evidence.Evidence(scores(rng, 500, 0), np.ones(500, bool), np.arange(2000), pool, None)
    decisions, inside = sorting.decide(found, 0.5), np.arange(2000) < 1000
    assert 200 < np.sum(decisions >= 0) <= 1000 and inside[decisions >= 0].mean() > 0.65
    assert np.sum(decisions == Decision.FOREIGN) > 200 and inside[decisions == Decision.FOREIGN].mean() < 0.3
    np.testing.assert_array_equal(decisions[decisions >= 0], pool.best[decisions >= 0])
    assert np.all(sorting.decide(found._replace(correct=rng.random(500) < 0.4), 0.5) < 0)
    assert not np.any(sorting.decide(found._replace(pool=scores(rng, 2000, 0)), 1.0) == Decision.FOREIGN)


def test_a_samples_proportions_carry_over_in_the_teachers_order():
    teacher, even = (
        Predictions(np.arange(8)[:, None] % 2, np.ones((8, 1)), {"method": np.array([7.0, 6, 5, 4, 3, 2, 0, 1])}),
        np.full(2, 0.5),
    )
    only_one, tilted = np.array([1, -2, -1, -2]), np.array([1, 1, 1, 0, -2, -2, -2, -1])
    assert sorting.in_proportion(only_one, teacher, even).tolist() == [-2, 1, -2, -2, -2, -2, -1, -1]
    assert sorting.in_proportion(tilted, teacher, even).tolist() == [0, 1, 0, 1, -2, -2, -1, -2]


def test_a_soft_label_weighs_the_losses_of_its_classes(toy):
    config = toys.config(toy, train__batch_size=64)
    images = load_data(config).test

    def first_loss(weights):
        soft = Targets(np.tile(np.int32([0, 2]), (len(images), 1)), np.tile(np.float32(weights), (len(images), 1)))
        with toys.trainer(config, change=lambda data: data.with_pseudo_labeled(images, soft)) as trainer:
            return 64 * float(trainer.advance(1)["loss"])

    one, other = first_loss([1, 0]), first_loss([0, 1])
    assert abs(one - other) > 0.01 and first_loss([0.25, 0.75]) == pytest.approx(0.25 * one + 0.75 * other, abs=1e-4)


def textures(count, seed, shape=(32, 32)):
    smooth = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(count, *shape, 3)), (0, 2, 2, 1))
    return np.clip(128 + 50 * smooth / smooth.std(), 0, 255).astype(np.uint8)


def test_resized_recompressed_and_mirrored_copies_are_found_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr(sketches, "_BLOCK", 70)
    train, test, frame = textures(150, 0, (48, 32)), textures(50, 1, (48, 32)), Frame(32, 2.0)
    copies = [Image.fromarray(train[100]).resize((24, 36)), Image.fromarray(test[7]).resize((200, 300))]
    contents = [*(toys.encoded(copy, "JPEG", quality=60) for copy in copies), toys.encoded(test[49])]
    contents.append(toys.encoded(test[3, :, ::-1], "JPEG", quality=80))
    for index, content in enumerate([*map(toys.encoded, textures(300, 2, (48, 32))), *contents]):
        (tmp_path / f"{index:03}").write_bytes(content)
    splits = {"train": arrays.from_arrays("a", train), "test": arrays.from_arrays("b", test)}
    found = duplicates.find(opening.open_source(tmp_path), splits, frame)
    assert [(d.pool_row, d.split, d.row, d.exact) for d in found] == [
        (300, "train", 100, False),
        (301, "test", 7, False),
        (302, "test", 49, True),
        (303, "test", 3, False),
    ]


def test_the_index_finds_the_copies_that_comparing_all_pairs_does_and_compares_few(monkeypatch):
    def unit(vectors):
        return np.float32(vectors / np.linalg.norm(vectors, axis=(1, 2), keepdims=True))

    random = np.random.default_rng(0)
    references, queries = (unit(random.normal(size=(count, 2, 72))) for count in (25_000, 600))
    queries[:100] = unit(references[::250] + 0.35 * queries[:100])
    queries[:50, 1] *= -1  # Mirrored.
    best, _, is_copy = sketches.match(queries, references)
    compared, match = [], sketches.match
    monkeypatch.setattr(sketches, "match", lambda given, *rest: compared.append(len(given)) or match(given, *rest))

    found, _ = sketch_index.Index(references).originals(queries)

    np.testing.assert_array_equal(found, np.where(is_copy, best, -1))
    assert found[:100].tolist() == list(range(0, 25_000, 250)) and sum(compared) == 100


def test_images_that_all_look_alike_are_not_copies():
    alike = (0.85 * textures(1, 0) + 0.15 * textures(400, 1)).astype(np.uint8)
    pool, train = arrays.from_arrays("pool", alike[199:]), arrays.from_arrays("train", alike[:200])
    assert [(d.pool_row, d.row) for d in duplicates.find(pool, {"train": train}, Frame(32))] == [(0, 199)]


def test_each_shortcut_is_told_apart(tmp_path):
    def folder(name, seed, side=32, quality=95, blur=0, tint=1):
        (tmp_path / name).mkdir()
        for index, image in enumerate(ndimage.gaussian_filter(toys.noise(60, seed, (side, side)), (0, blur, blur, 0))):
            (tmp_path / name / f"{index}.jpg").write_bytes(
                toys.encoded(np.uint8(image * tint), "JPEG", quality=quality)
            )
        return opening.open_source(tmp_path / name)

    def telling(pool):
        return {cue for cue, auroc in shortcuts.measure(labeled, pool, Frame(32)).items() if auroc >= shortcuts.TELLING}

    labeled = folder("labeled", 0)
    assert telling(folder("same", 1)) == set()
    assert telling(folder("blurred", 1, blur=1)) >= {"sharpness", "contrast"}
    assert telling(folder("tinted", 1, tint=np.array([1, 0.8, 0.6]))) >= {"brightness", "colour"}
    assert telling(folder("coarse", 1, quality=90)) & {"size", "compression"} == {"compression"}
    assert telling(folder("large", 1, side=64)) & {"size", "compression"} == {"size"}


@pytest.fixture(scope="module")
def dirty(tmp_path_factory):
    """A pool of 150 noise images, 150 in-class ones, and copies of two labeled images and of a test image."""
    folder = tmp_path_factory.mktemp("dirty")
    train, test = toys.coloured(300, 0), toys.coloured(41, 1)
    pool = np.concatenate([toys.noise(150, 2), toys.coloured(150, 3)[0], train[0][:2], test[0][5:6]])
    names = ("=1+1", "<script>alert(1)</script>", "blue")
    return {
        "data.train": toys.save(folder / "train.npz", *train, names),
        "data.test": toys.save(folder / "test.npz", *test, names),
        "data.universum": toys.save(folder / "<img src=x>.npz", pool),
    }


@pytest.fixture(scope="module")
def cleaned(dirty, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cleaned")
    upr.train(toys.config(dirty, **AUTO), folder)
    return folder


def listed(folder):
    with (folder / "cleaning.csv").open(newline="") as file:
        return [(row["decision"], row["label"]) for row in csv.DictReader(file)]


def test_the_audit_reports_the_share_and_the_copies_on_a_self_contained_page(dirty, tmp_path, capsys):
    assert main(["audit", *toys.flags(dirty, tmp_path, **AUTO)]) == 0
    report = json.loads((tmp_path / "audit.json").read_text())
    assert report["in_class_share"] == pytest.approx(0.5, abs=0.17)
    assert sum(report["by_class"].values()) == pytest.approx(report["in_class_share"])
    assert [(d["pool_row"], d["split"], d["row"]) for d in report["duplicates"]] == [
        (300, "train", 0),
        (301, "train", 1),
        (302, "test", 5),
    ]
    assert "not safe" in capsys.readouterr().out

    tags, parser = [], html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed((tmp_path / "audit.html").read_text())
    images = [attributes["src"] for tag, attributes in tags if tag == "img"]
    assert len(images) > 20 and all(source.startswith("data:image/png") for source in images)
    assert not {"script", "link", "a"} & {tag for tag, _ in tags}


def test_cleaning_sorts_the_pool_and_lists_its_decisions(cleaned):
    rows, results = listed(cleaned), toys.results(cleaned)
    assert rows[300:] == [("duplicate", "")] * 3 and results["pool_duplicate"] == 3
    assert rows[:150].count(("foreign", "")) > 120
    assert rows[150:300].count(("foreign", "")) < 0.3 * results["pool_foreign"]
    names = ("'=1+1", "<script>alert(1)</script>", "blue")
    right = sum(row == ("model-labelled", names[index % 3]) for index, row in enumerate(rows[150:300]))
    assert right > 60 and right > 0.75 * results["pool_model_labelled"]
    stored = json.loads((cleaned / "run.json").read_text())
    assert (stored["config"]["prescription.p"], stored["config"]["augmentation.cutout"]) == (0.2, 0)
    assert stored["used"] == {"prescription.p": results["p"], "optimizer.lr_scale": 1 / 3, "augmentation.cutout": 4}
    report = complexity.measure(upr.load(cleaned).trained, None, sign_steps=0, sign_images=0)
    assert report["p"] == results["p"] < 0.1
    assert results["test_error"] < 10 and not (cleaned / pilots.SCRATCH).exists()


def test_the_trainer_gets_what_the_lists_say_and_test_labels_play_no_part(dirty, cleaned, tmp_path, monkeypatch):
    images, labels = toys.coloured(41, 1)
    wrong = toys.save(tmp_path / "test.npz", images, (labels + 1) % 3, np.load(dirty["data.test"])["class_names"])
    made = []
    monkeypatch.setattr(Trainer, "__enter__", lambda self: made.append(self.pools) or self)
    assert upr.train(toys.config(dirty | {"data.test": wrong}, **AUTO), tmp_path / "run")["test_error"] > 90
    np.testing.assert_array_equal(toys.weights(tmp_path / "run"), toys.weights(cleaned))

    pools, pool = made[-1], np.load(dirty["data.universum"])["images"]
    decisions = np.load(cleaned / "cleaning.npz")["decisions"]
    expected = np.concatenate([toys.coloured(300, 0)[0], pool[decisions >= 0], pool[decisions == Decision.FOREIGN]])
    np.testing.assert_array_equal(pools.table.canvas, expected)
    np.testing.assert_array_equal(pools.targets.classes[:, 0], [*toys.coloured(300, 0)[1], *decisions[decisions >= 0]])
    np.testing.assert_allclose(pools.targets.weights.sum(axis=1), 1, rtol=1e-5)
    assert np.all(pools.targets.weights[:300, 0] == 1) and np.all(pools.targets.weights[300:, 0] < 1)
    assert pools.p == pytest.approx(
        0.2 * (1 - toys.results(cleaned)["in_class_share"]) * np.sum(decisions == Decision.FOREIGN) / 300
    )


def test_a_run_that_is_killed_while_cleaning_ends_bit_for_bit_the_same(dirty, cleaned, tmp_path):
    process = toys.start(toys.flags(dirty, tmp_path, **AUTO))
    toys.wait_for(lambda: any(map(run_folder.saved_steps, (tmp_path / pilots.SCRATCH).glob("*"))), process)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    upr.train(toys.config(dirty, **AUTO), tmp_path)
    np.testing.assert_array_equal(toys.weights(tmp_path), toys.weights(cleaned))


def test_a_resumed_run_keeps_its_decisions_and_will_not_go_on_without_them(dirty, cleaned, tmp_path, monkeypatch):
    folder = shutil.copytree(cleaned, tmp_path / "moved")
    monkeypatch.delattr(evidence, "gather")
    shutil.rmtree(folder / "checkpoints/60")
    (folder / "results.json").unlink()
    assert upr.train(toys.config(dirty, **AUTO), folder)["resumed_from"] == 40
    np.testing.assert_array_equal(toys.weights(folder), toys.weights(cleaned))
    (folder / "results.json").unlink()
    (folder / "cleaning.npz").write_bytes(b"PK")
    with pytest.raises(upr.InputError, match="is damaged"):
        upr.train(toys.config(dirty, **AUTO), folder)


def test_a_narrow_student_does_not_wreck_its_teachers_weights(tmp_path):
    changes = {"compare": False, "model.width": 1 / 32, "train.steps": 100, "data.test": "digits:test[:250]"}
    config = upr.load_config(
        "quickstart", DIGITS | changes | {"data.universum": "digits:pool[:250] + digits:test[250:]"}
    )
    results = upr.train(config, tmp_path, devices=jax.devices()[:1])
    assert results["pool_model_labelled"] > 150 and results["test_error"] < 10


def test_a_clean_pool_trains_no_teacher_and_gives_the_run_that_off_gives(toy, tmp_path, monkeypatch):
    monkeypatch.delattr(cleaning, "_sorted_by_teacher")
    for clean in ("auto", "off"):
        upr.train(toys.config(toy, **AUTO | {"prescription__clean": clean}), tmp_path / clean)
    assert listed(tmp_path / "auto") == [("foreign", "")] * 70
    np.testing.assert_array_equal(toys.weights(tmp_path / "auto"), toys.weights(tmp_path / "off"))


def test_a_pool_of_nothing_but_copies_is_left_out_and_leaks_nothing(toy, tmp_path):
    held_out = toys.save(tmp_path / "validation.npz", *toys.coloured(30, 9))
    pool = f"{toy['data.train']} + {toy['data.test']} + {held_out}"
    config = toys.config(toy | {"data.universum": pool, "data.validation": held_out}, **AUTO)
    results = upr.train(config, tmp_path / "run")
    assert (results["pool_duplicate"], results["universum_seen"], results["p"]) == (161, 0, 0)
    assert upr.audit_pool(config, tmp_path / "run")["in_class_share"] == 1


def test_a_half_in_class_pool_from_another_camera_is_not_called_clean_and_not_prescribed(tmp_path):
    both = opening.open_source("digits:pool[:250] + digits:test[250:]").pixels(Frame(16)).canvas
    pool = toys.save(tmp_path / "pool.npz", np.uint8(both * np.array([0.9, 0.75, 0.6]) + 15))
    changes = {"model.width": 1 / 8, "train.steps": 100, "data.test": "digits:test[:250]", "data.universum": pool}
    config = upr.load_config("quickstart", DIGITS | changes | {"cleaning.pilot_steps": 2})  # Shorter pilots read low.
    report = upr.audit_pool(config, tmp_path / "run")
    assert report["in_class_share"] is None and "cannot tell" in report["verdict"] and "colour" in report["verdict"]
    assert 0.25 < report["blind_share"] < 0.7  # Ten seeds give 0.36 to 0.54.
    assert report["interval"][0] < 0.5 < report["interval"][1]

    results = upr.train(config, tmp_path / "run")
    assert (results["in_class_share"], results["universum_seen"], results["method"]) == (None, 0, "none")
    np.testing.assert_array_equal(toys.weights(tmp_path / "run"), toys.weights(tmp_path / "run/baseline"))
