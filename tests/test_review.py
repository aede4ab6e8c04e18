import contextlib
import csv
import os
import shutil
import threading

import numpy as np
import pytest

import upr
from tests import toys
from upr.data import answers
from upr.main import main
from upr.review.server import Server, make_app
from upr.review.session import Session

NAMES = ("<img src=x onerror=document.title=1>", "=1+1", "blue")


@pytest.fixture(scope="module")
def original(tmp_path_factory, vit):
    folder = tmp_path_factory.mktemp("review")
    images, labels = toys.coloured(60, 0, (28, 28))
    labels[0] = 1
    toys.write_folders(folder / "labeled", images, labels, NAMES)
    pool = np.concatenate([toys.coloured(30, 1, (28, 28))[0], toys.noise(20, 2, (28, 28))])
    toys.write_folders(folder, pool, [0] * 50, ["pool"])
    upr.train(
        upr.load_config("photos", vit | {"data.train": folder / "labeled", "data.universum": folder / "pool"}),
        folder / "run",
    )
    return folder


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original / "run", tmp_path / "run")


def given(run):
    return answers.read(run / "answers.csv", tuple(sorted(NAMES)))


def test_questions_go_to_a_file_and_answers_outrank_labels_and_cleaning(original, run, tmp_path):
    before = toys.snapshot(original)
    assert main(["review", f"--workdir={run}", f"--output={tmp_path}/q.csv", "--count=6"]) == 0
    first, *rest = rows = list(csv.DictReader((tmp_path / "q.csv").read_text().splitlines()))
    assert list(first) == ["path", "guess", "reason"] and len({row["path"] for row in rows}) == 6
    assert (first["path"], first["guess"]) == (str(original / "labeled/=1+1/0000.png"), NAMES[0])
    assert "mislabeled" in first["reason"] and "/pool/" in rest[-1]["path"]

    config = upr.load(run).trained.run.config
    config.data.answers = str(tmp_path / "mine.csv")
    (tmp_path / "mine.csv").touch()
    assert upr.train(config, run)["test_errors"] == 1 and not (run / "previous_models").exists()
    noise = [original / f"pool/{index:04}.png" for index in range(30, 40)]
    assert {row.label for row in upr.load(run).predict(noise)} == {"none_of_the_above"}
    lines = [f"{os.path.relpath(first['path'], tmp_path)};{NAMES[0]}", *(f"{path};blue" for path in noise)]
    (tmp_path / "mine.csv").write_text("\n".join(["Path;Label", *lines]), "utf-8-sig")
    assert upr.train(config, run)["test_errors"] == 0 and upr.load(run / "previous_models/1").threshold
    assert {row.label for row in upr.load(run).predict(noise)} == {"blue"}
    assert toys.snapshot(original) == before

    (tmp_path / "mine.csv").write_text(f"path,label\n{noise[0]},purple\n")
    with pytest.raises(upr.InputError, match=r"Line 2 .* purple"):
        upr.train(config, run)


def test_a_run_that_trains_by_gradient_follows_its_answers_too(toy, copied):
    for row, label in ((0, "red"), (1, "none_of_the_above")):
        answers.append(copied / "answers.csv", f"{toy['data.universum']}[{row}]", label)
    config = toys.config(toy)
    upr.train(config, copied)
    assert upr.load(copied / "previous_models/1").trained.step == 40
    config.data.answers = str(copied / "answers.csv")
    data = toys.load_data(config)
    both = toys.TrainingSet.of(data.frame, data.train, data.universum).with_answers(data.answered)
    assert (len(both.labeled), both.targets.classes[-1, 0], len(both.universum)) == (91, 0, 69)
    np.testing.assert_array_equal(both.labeled.pixels(data.frame).canvas[-1], toys.noise(70, 2)[0])


def test_the_server_needs_its_token_and_host_and_serves_only_the_runs_pictures(run):
    session = Session(upr.load(run).trained)
    session.next_round()
    client = make_app(session, "secret", threading.Event()).test_client()
    row = client.get("/secret/state").json["question"]["row"]
    assert client.get(f"/secret/picture/{row}").mimetype == "image/jpeg"
    refusals = [
        client.get("/state"),
        client.get("/other/state"),
        client.post("/other/answer", json={"row": row, "label": 0}),
        client.get("/secret/state", headers={"Host": "example.test"}),
        client.get("/secret/picture/9999"),
        client.get("/secret/server.py"),
        client.post("/secret/answer", json={"row": row, "label": 4}),
    ]
    assert all(400 <= response.status_code < 500 for response in refusals)
    for _ in range(2):  # The second is from a tab that is behind.
        client.post("/secret/answer", json={"row": row, "label": 0})
    assert len(given(run)) == 1
    assert session.questions(1)[0].path not in given(run) and Session(upr.load(run).trained).questions(1)[
        0
    ].path not in given(run)


@pytest.mark.skipif(not (shutil.which("chromium") and shutil.which("chromedriver")), reason="needs Chromium")
def test_a_round_in_a_browser(run, tmp_path):
    from selenium import webdriver
    from selenium.webdriver.support.ui import WebDriverWait

    session, options = Session(upr.load(run).trained), webdriver.ChromeOptions()
    session.next_round()
    options.binary_location = shutil.which("chromium")
    quiet = ("background-networking", "component-update", "sync", "gpu", "quic")
    for flag in (
        "headless",
        "no-first-run",
        f"user-data-dir={tmp_path}/profile",
        *(f"disable-{each}" for each in quiet),
    ):
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    service = webdriver.ChromeService(shutil.which("chromedriver"))
    with contextlib.closing(Server(session)) as server, webdriver.Chrome(options, service) as browser:

        def text(name):
            return browser.find_element("id", name).text

        def press(key, progress):
            webdriver.ActionChains(browser).send_keys(key).perform()
            WebDriverWait(browser, 30, 0.05).until(
                lambda _: text("progress") == "{} answered, and {} left in this round".format(*progress)
            )

        browser.get(server.url)
        press("", (0, 10))
        assert text("guess") == NAMES[0] and browser.title == "upr review" and "(1 of 60;" in text("figures")
        WebDriverWait(browser, 30).until(lambda _: browser.find_element("id", "picture").get_property("naturalWidth"))
        press(webdriver.Keys.ENTER, (1, 9))
        press("3", (2, 8))
        press("n", (3, 7))
        assert list(given(run).values()) == [0, 2, 3]
        press("u", (2, 8))
        assert list(given(run).values()) == [0, 2]
        for left in (7, 6, 5, 4, 3, 2, 1, 10):
            press("s", (2, left))
        assert text("figures").startswith("Cross-validated error: 0.0% (0 of 60;")
        browser.find_element("id", "finish").click()
        assert server.finished.wait(30)
