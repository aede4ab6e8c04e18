import csv
import json
import re
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

import upr
from tests import toys
from upr.data.readers import arrays
from upr.forward import Predictions
from upr.inference import gallery
from upr.main import main

KNOWN, LABELS = toys.coloured(60, 7)


@pytest.fixture(scope="module")
def calibrated(trained, tmp_path_factory):
    classifier = upr.load(shutil.copytree(trained, tmp_path_factory.mktemp("calibrated") / "run"))
    classifier.calibrate(toys.coloured(99, 8)[0])
    return classifier


def test_evaluate_needs_only_the_folder_and_agrees_with_training(copied, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["evaluate", f"--workdir={copied}", "--output=report.json"]) == 0
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["test_error"], report["unknown"], report["known_kept"]) == (
        toys.results(copied)["test_error"],
        [],
        None,
    )
    assert np.asarray(Image.open(copied / "evaluation.png")).std() > 5


@pytest.mark.parametrize("count", [1, 7, 2001])
def test_every_test_image_counts_once(calibrated, tmp_path, count):
    images, _ = toys.coloured(count, 3)
    guessed = np.array([toys.CLASSES.index(row.best_class) for row in calibrated.predict(images)])
    guessed[-1] = (guessed[-1] + 1) % 3
    report = calibrated.evaluate(toys.save(tmp_path / "test.npz", images, guessed))
    assert (report["test_images"], report["test_error"]) == (count, pytest.approx(100 / count))


def test_the_dustbin_never_wins_the_argmax(trained):
    rows = upr.load(trained).predict(toys.noise(20, 9))
    assert all(row.label == row.best_class in toys.CLASSES and row.confidence >= 1 / 3 for row in rows)


def test_views_are_averaged_as_probabilities(calibrated):
    forward, images = calibrated.trained.forward, toys.noise(5, 0)
    both = [forward.outputs(arrays.from_arrays("one", each)).logits for each in (images, images[:, :, ::-1])]
    found = forward.predictions(arrays.from_arrays("noise", images), test_views=2)
    np.testing.assert_allclose(found.confidence, jax.nn.softmax(np.array(both)).mean(axis=0).max(axis=-1), atol=1e-5)


def test_top_five_counts_a_label_among_the_five_best():
    outputs = Predictions.of(np.tile(np.arange(7.0), (4, 1)), {})
    source = arrays.from_arrays("four", KNOWN[:4], np.array([6, 2, 1, 0]))
    assert (outputs.error(source.labels), outputs.error(source.labels, top=5)) == (75, 50)


def test_unknown_sets_are_scored_and_the_pools_kind_is_marked(calibrated, toy, tmp_path):
    others = [toy["data.universum"].replace("pool", "pool_test"), tmp_path / "black.npz"]
    toys.save(others[0], toys.noise(30, 5))
    toys.save(others[1], 0 * KNOWN)
    noise, black = calibrated.evaluate(unknown=others)["unknown"]
    assert (noise["pools_kind"], black["pools_kind"]) == (True, False)
    assert noise["auroc"] == noise["by_score"]["method"]["auroc"] > 95 and noise["rejected"] > 90
    assert set(noise["by_score"]) == {"method", *upr.scores.SHIPPED}


def test_the_threshold_is_stored_keeps_known_images_and_rejects_others(calibrated):
    classifier = upr.load(calibrated.trained.folder)
    assert classifier.threshold == calibrated.threshold and classifier.threshold.images == 99
    assert (
        np.mean(
            [row.label == toys.CLASSES[label] for row, label in zip(classifier.predict(KNOWN), LABELS, strict=True)]
        )
        > 0.8
    )
    assert {row.label for row in classifier.predict(toys.noise(10, 9))} == {"none_of_the_above"}


def test_a_threshold_does_not_outlive_its_weights(calibrated, tmp_path):
    folder = shutil.copytree(calibrated.trained.folder, tmp_path / "run")
    shutil.rmtree(folder / "checkpoints/40")
    (folder / "results.json").unlink()
    assert upr.load(folder).threshold is None


def test_calibrate_refuses_too_few_images_and_those_it_trained_on(copied, toy, tmp_path, refused):
    command = ("calibrate", f"--workdir={copied}")
    assert "needs 19 held-out images" in refused(*command, f"--data={toy['data.test']}[:18]")
    assert "trains on 30 of the 30" in refused(
        *command, f"--data={toys.write_folders(tmp_path / 'same', *toys.coloured(30, 0))}"
    )
    assert "trains on" in refused(*command, f"--data={toy['data.universum']}")
    assert not (copied / "threshold.json").exists()


def test_files_and_arrays_get_the_same_predictions(calibrated, tmp_path):
    images = toys.coloured(3, 4, (30, 41))[0]
    paths = [tmp_path / f"{index}.png" for index in range(3)]
    for path, image in zip(paths, images, strict=True):
        path.write_bytes(toys.encoded(image))
    expected = [(row.label, pytest.approx(row.confidence, abs=1e-5)) for row in calibrated.predict(images)]
    for given in (tmp_path, paths, list(images), [paths[0], Image.fromarray(images[1]), str(paths[2])]):
        assert [(row.label, row.confidence) for row in calibrated.predict(given)] == expected
    assert [(row.label, row.confidence) for row in calibrated.predict(images[0])] == expected[:1]


def test_predict_gives_every_input_a_row_and_keeps_names_as_text(calibrated, tmp_path, monkeypatch, capsys, refused):
    monkeypatch.chdir(tmp_path)
    names = ["=1+1.png", "broken\x1b[2J.png", "absent.png"]
    (tmp_path / names[0]).write_bytes(toys.encoded(KNOWN[0]))
    (tmp_path / names[1]).write_bytes(b"broken")
    command = ["predict", f"--workdir={calibrated.trained.folder}"]
    for output in ("rows.csv", "rows.jsonl", ""):
        assert main([*command, *names, f"--output={output}"]) == 0
    table = capsys.readouterr().out
    assert len(table.splitlines()) == 2 + 3 and "\x1b" not in table
    with open("rows.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["path", "label", "best_class", "confidence", "error", "score"]
    assert [(row["path"], row["best_class"], bool(row["error"])) for row in rows] == [
        ("./=1+1.png", "red", False),
        (names[1], "", True),
        (names[2], "", True),
    ]
    assert [json.loads(line)["path"] for line in (tmp_path / "rows.jsonl").read_text().splitlines()] == names

    before = (tmp_path / "rows.csv").read_bytes()
    assert "No input could be read" in refused(*command, *names[1:], "--output=rows.csv")
    assert "would replace" in refused(*command, "rows.csv", "--output=rows.csv")
    assert (tmp_path / "rows.csv").read_bytes() == before


def test_the_export_matches_predict_at_any_batch_and_image_size(calibrated, tmp_path):
    assert main(["export", f"--workdir={calibrated.trained.folder}", f"--output={tmp_path}/model.jax"]) == 0
    content = (tmp_path / "model.jax").read_bytes()
    exported = jax.export.deserialize(bytearray(content))
    assert exported.platforms == ("cpu", "cuda") and b"forward.py" not in content
    products = re.findall(r"stablehlo.(?:convolution|dot_general).*", exported.mlir_module())
    assert len(products) > 8 and all("HIGHEST" in line for line in products)  # No TF32 on a GPU.
    for count, shape in ((1, (12, 12)), (4, (36, 50)), (3, (41, 17)), (2, (7, 9))):
        images = np.concatenate([toys.coloured(count, 5, shape)[0], toys.noise(count - 1, 5, shape)])
        found, expected = exported.call(images), calibrated.predict(images)
        names = json.loads(np.asarray(found["about"]).tobytes())["labels"]
        assert [names[label] for label in found["label"]] == [row.label for row in expected]
        np.testing.assert_allclose(found["confidence"], [row.confidence for row in expected], atol=2e-3)


def test_pillow_images_are_read_as_their_files_are_and_channels_first_is_refused(calibrated, tmp_path):
    image, exif = Image.fromarray(KNOWN[1]), Image.Exif()
    image.paste((0, 0, 255), (0, 0, 5, 12))
    exif[0x0112] = 6
    forms = [(image.quantize(), "PNG", {}), (image.convert("CMYK"), "TIFF", {}), (image, "PNG", {"exif": exif})]
    for form, format, options in forms:
        form.save(tmp_path / "picture", format, **options)
        with Image.open(tmp_path / "picture") as opened:
            rows = calibrated.predict(opened) + calibrated.predict([opened, tmp_path / "picture"])
        assert [row.confidence for row in rows] == pytest.approx([rows[2].confidence] * 3, abs=1e-6)
    with pytest.raises(upr.InputError, match="channels first"):
        calibrated.predict(KNOWN[0].transpose(2, 0, 1))


def test_a_gallery_and_sorted_folders_keep_names_as_text_and_replace_nothing(calibrated, tmp_path, refused):
    pictures = np.concatenate([KNOWN[:3], toys.noise(1, 9)])
    for folder in ("one", "<b>"):
        toys.write_folders(tmp_path / "in", pictures, [0] * 4, [folder])
    command = ["predict", f"--workdir={calibrated.trained.folder}", str(tmp_path / "in"), f"--sort_into={tmp_path}/out"]
    assert main([*command, f"--output={tmp_path}/page.html"]) == 0
    page, expected = (tmp_path / "page.html").read_text(), [row.label for row in calibrated.predict(pictures)]
    assert page.count("<img") >= 8 and "None of the above (" in page and "Least sure" in page and "<b>" not in page
    for index, label in enumerate(expected):
        for name in (f"{index:04}.png", f"{index:04}-2.png"):
            assert (tmp_path / "out" / label / name).read_bytes() == toys.encoded(pictures[index])
    assert "is not empty" in refused(*command)
    assert (
        main([*command, "--link", "--overwrite"]) == 0 and (tmp_path / "out" / expected[0] / "0000-3.png").is_symlink()
    )
    assert [gallery._folder_name(name) for name in ("../up", "a/b", "..")] == ["%2E.%2Fup", "a%2Fb", "%2E."]
