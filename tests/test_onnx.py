import json
import os
import re
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import upr
from tests import toys
from upr.main import main

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
STORED = Path(__file__).parent / "stored/0.2"


def assert_matches(classifier, path, shapes):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    names = json.loads(session.get_modelmeta().custom_metadata_map["labels"])
    for shape in shapes:
        images = np.concatenate([toys.coloured(3, 5, shape)[0], toys.noise(2, 5, shape)])
        label, best, confidence, score = session.run(["label", "best_class", "confidence", "score"], {"images": images})
        rows = classifier.predict(images)
        assert [(names[one], names[other]) for one, other in zip(label, best, strict=True)] == [
            (r.label, r.best_class) for r in rows
        ]
        np.testing.assert_allclose(
            [confidence, score], np.transpose([(r.confidence, r.score) for r in rows]), rtol=0.02, atol=0.02
        )


@pytest.mark.parametrize("name", ["run", "frozen/run", "paper/run"], ids=["fastnet", "ResNet", "the paper's"])
def test_onnx_matches_predict_at_any_image_size(name, tmp_path):
    assert main(["export", f"--workdir={STORED / name}", f"--output={tmp_path}/model.onnx"]) == 0
    assert_matches(upr.load(STORED / name), tmp_path / "model.onnx", [(32, 32), (64, 100), (41, 17)])


def test_a_transformer_with_the_kernel_head_exports_in_both_forms(vit, toy, tmp_path):
    upr.train(upr.load_config("photos", vit | toy), tmp_path)
    classifier, images = upr.load(tmp_path), toys.noise(2, 5, (20, 70))
    for name in ("model.onnx", "model.onnx", "model.jax"):
        classifier.export(tmp_path / name)
    assert_matches(classifier, tmp_path / "model.onnx", [(28, 28), (20, 70)])
    found = jax.export.deserialize(bytearray((tmp_path / "model.jax").read_bytes())).call(images)
    np.testing.assert_allclose(found["score"], [row.score for row in classifier.predict(images)], atol=0.02)


def test_the_manuals_program_gives_the_confidences_of_predict(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    paths, classifier = [f"{index}.jpg" for index in range(6)], upr.load(STORED / "run")
    for path, image in zip(paths, toys.noise(6, 5, (13, 17)), strict=True):
        Image.fromarray(image).resize((333, 250), Image.Resampling.NEAREST).save(path)
    classifier.export("model.onnx")
    monkeypatch.setattr("sys.argv", ["program", *paths])
    exec(re.search(r"```python\n(.*?)```", (STORED.parents[2] / "docs/export.md").read_text(), re.DOTALL)[1], {})
    _, labels, confidences = zip(*map(str.split, capsys.readouterr().out.splitlines()), strict=True)
    rows = classifier.predict(paths)
    assert list(labels) == [row.label for row in rows]
    np.testing.assert_allclose(np.array(confidences, float), [row.confidence for row in rows], atol=2e-3)


def test_a_primitive_without_a_translation_is_named():
    from upr.inference.onnx_graph import Graph

    program = jax.make_jaxpr(lambda x: x.cumsum())(np.zeros(3))
    with pytest.raises(upr.InputError, match=r"cumsum.*\.jax"):
        Graph().call(program.jaxpr, program.consts, ["x"])
