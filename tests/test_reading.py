"""Data sets as people have them: each is read rightly, or refused with its cause and the way on."""

import json
import os
import shutil
import unicodedata

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

import upr
from tests import toys
from upr.data import datasets
from upr.main import main
from upr.runs.describe import load_data

IMAGES, LABELS = toys.coloured(12, 0)
NAMES = [toys.CLASSES[label] for label in LABELS]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, content):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)


def pictures(pattern, rows=range(12)):
    for row in rows:
        write(pattern.format(i=row, name=NAMES[row]), toys.encoded(IMAGES[row]))


def lines(header, pattern, rows=range(12)):
    each = (
        pattern.format(i=row, name=NAMES[row], number=LABELS[row], hot=np.eye(3, dtype=int)[LABELS[row]])
        for row in rows
    )
    return "\n".join([header, *each] if header else each)


def loaded(train, **others):
    config = upr.load_config(
        "photos", {"data.train": train, "data.size": 12} | {f"data.{k}": v for k, v in others.items()}
    )
    config.data = datasets.settled(config.data)
    return load_data(config)


def contents(source):
    """The rows of IMAGES that it has, each under its own class."""
    index = {image.tobytes(): row for row, image in enumerate(IMAGES)}
    rows = [index[image.tobytes()] for image in source.loaded[1].canvas]
    assert [source.class_names[label] for label in source.labels] == [NAMES[row] for row in rows]
    return sorted(rows)


def studio(row):
    result = [{"value": {"choices": [NAMES[row]]}}]
    return {
        "id": row,
        "data": {"image": f"/data/local-files/?d=my%20pics/{row}.png"},
        "annotations": [{"result": result}],
    }


LISTS = {
    "ids in another folder": ("imgs/{i}.png", "a.csv", lines("id,target", "{i},{name}")),
    "a named column": ("{i}.png", "a.csv::label=breed", lines("file,breed,age", "{i}.png,{name},3")),
    "a named path": ("{i}.png", "a.csv::path=b", lines("a,b,label", "x.png,{i}.png,{name}")),
    "path and label win": ("p/{i}.png", "a.csv", lines("filename,category,path,label", "{i}.png,x,p/{i}.png,{name}")),
    "one-hot": ("{i}.png", "a.csv", lines("image,red,green,blue", "{i}.png,{hot[0]},{hot[1]},{hot[2]}")),
    "boxes without a header": ("images/{i}.png", "a.txt", lines("", "{i}.png {name} 0 {i} 5 7")),
    "a rare extension": ("{i}.jfif", "a.csv", lines("", "{i}.jfif,{name}")),
    "Label Studio's CSV": (
        "media/upload/1/{i}.png",
        "a.csv",
        lines("id,image,choice", "{i},/data/upload/1/{i}.png,{name}"),
    ),
    "Label Studio's JSON": ("my pics/{i}.png", "a.json", json.dumps([studio(row) for row in range(12)])),
    "JSON Lines": ("{i}.png", "a.jsonl", lines("", '{{"file_name": "{i}.png", "label": "{name}"}}')),
    "other accents": (unicodedata.normalize("NFD", "é/{i}.png"), "a.csv", lines("path,label", "é/{i}.png,{name}")),
    "a named encoding": ("图/{i}.png", "a.csv::encoding=gbk", lines("path,label", "图/{i}.png,{name}").encode("gbk")),
}


@pytest.mark.parametrize("kind", LISTS)
def test_lists_are_read(kind):
    pattern, spec, content = LISTS[kind]
    pictures(pattern)
    write(spec.partition("::")[0], content)
    assert contents(loaded(spec).train) == list(range(12))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lines("image,width", "{i}.png,6{number}"), "::label= and one of width"),
        (lines("image,class,category", "{i}.png,{name},x{number}"), "which column has the labels"),
        (lines("image,red,green", "{i}.png,1,{hot[1]}"), "marks red and green"),
        (lines("path,label", "{i}.png,{number} 7"), "is several labels"),
        (lines("path,label", "{i}.png,{name}").replace("red", "Red", 1), "'Red' and 'red'"),
        (lines("path,label", "{i}.png,a {name}").replace("a red", "a_red", 1), "'a red' and 'a_red'"),
        (lines("path,label", "{i}.png,{name}").replace("red", "NA"), "may mean that it is missing"),
        (lines("path,label", "{i}.png,{name}") + "\n0.png,blue", "under two labels"),
        (lines("path,label", "{i}.png,{name}").replace("red", "红色").encode("gbk"), "save it as UTF-8"),
        (lines("path,label", "absent/x{i}.png,{name}"), "::images="),
    ],
)
def test_ambiguous_lists_are_refused(content, cause):
    pictures("{i}.png")
    write("a.csv", content)
    with pytest.raises(upr.InputError, match=cause):
        loaded("a.csv")


def test_ids_that_two_folders_have_need_the_folder_and_a_namesake_is_never_taken():
    pictures("train/{i}.png")
    write("test/0.png", toys.encoded(IMAGES[5]))
    write("a.csv", lines("id,label", "{i},{name}"))
    with pytest.raises(upr.InputError, match=r"could be .* add ::images="):
        loaded("a.csv")
    assert contents(loaded("a.csv::images=train[:9]").train) == list(range(9))
    os.remove("train/0.png")
    write("a.csv", lines("path,label", "/elsewhere/train/{i}.png,{name}"))
    assert contents(loaded("a.csv").train) == list(range(1, 12))


def test_numbers_are_matched_to_names_only_if_it_is_clear_where_they_start():
    pictures("train/{name}/{i}.png", range(6))
    pictures("{i}.png")
    write("a.csv", "path,label\n8.png,1\n7.png,2")  # In the order of their names: blue, green, red.
    with pytest.raises(upr.InputError, match="from 0 or from 1"):
        loaded("train", test="a.csv")
    assert contents(loaded("train", test="a.csv::first=1").test) == [7, 8]
    for text in ("8.png,1\n6.png,3", "8.png,0\n6.png,2"):
        write("a.csv", text)
        assert contents(loaded("train", test="a.csv").test) == [6, 8]
    for name, number in (("blue", "000"), ("green", "001"), ("red", "002")):
        os.rename(f"train/{name}", f"train/{number}")
    assert loaded("train", test="a.csv").test.labels.tolist() == [0, 2]


def parquet(path, rows):
    images = [{"bytes": toys.encoded(IMAGES[row]), "path": None} for row in rows]
    features = {"info": {"features": {"label": {"names": toys.CLASSES}}}}
    table = pyarrow.table({"image": images, "label": LABELS[rows]}, metadata={"huggingface": json.dumps(features)})
    os.makedirs("data", exist_ok=True)
    pyarrow.parquet.write_table(table, path, row_group_size=2)


@pytest.mark.parametrize("kind", ["folders", "zip", "column", "Parquet", "Tiny ImageNet", "metadata"])
def test_splits_go_to_their_own_fields(kind):
    train, test, spec = list(range(9)), [9, 10, 11], "data"
    if kind in ("folders", "zip"):
        pictures("data/training_set/{name}/{i}.png", train)
        pictures("data/test_set/{name}/{i}.png", test)
        spec = shutil.make_archive("all", "zip", ".", "data") if kind == "zip" else spec
    elif kind == "column":
        pictures("{i}.png")
        write(
            spec := "a.csv",
            lines("path,label,split", "{i}.png,{name},train", train) + "\n" + lines("", "{i}.png,{name},test", test),
        )
    elif kind == "Parquet":
        for name, rows in (("train-0-of-2", train[:5]), ("train-1-of-2", train[5:]), ("test-0-of-1", test)):
            parquet(f"data/{name}.parquet", rows)
    elif kind == "Tiny ImageNet":
        pictures("data/train/{name}/images/{i}.png", train)
        pictures("data/val/images/{i}.png", test)
        write("data/val/val_annotations.txt", lines("", "{i}.png\t{name}\t0\t3\t9\t9", test))
        write("data/test/images/0.png", toys.encoded(toys.noise(1, 0)[0]))
    else:
        for split, rows in (("train", train), ("test", test)):
            pictures(f"data/{split}/day1/{{i}}.png", rows)
            write(f"data/{split}/metadata.csv", lines("file_name,label", "day1/{i}.png,{name}", rows))
    data = loaded(spec)
    assert (contents(data.train), contents(data.test), data.validation) == (train, test, None)


def test_folders_within_classes_need_a_level_and_joined_classes_merge_by_name():
    pictures("data/day1/{name}/{i}.png", range(6))
    pictures("data/day2/{name}/{i}.png", [6, 7, 9, 10])
    with pytest.raises(upr.InputError, match="::level=2 if the inner ones"):
        loaded("data")
    rows = [0, 1, 2, 3, 4, 5, 6, 7, 9, 10]
    assert contents(loaded("data::level=2").train) == contents(loaded("data/day2 + data/day1").train) == rows
    assert loaded("data::images=red").train.labels.tolist() == [0, 0, 1, 1]
    shutil.rmtree("data/day2")
    with pytest.raises(upr.InputError, match="give data/day1 if those are the classes"):
        loaded("data")


@pytest.mark.parametrize(
    ("path", "content", "cause"),
    [
        ("data/grey.zip", b"", "still packed"),
        ("data/grey/.DS_Store", b"", "grey/ is empty"),
        ("data/grey/0.jpg", b"<html>", "No picture of the class grey"),
        ("data/crimson/0.png", toys.encoded(IMAGES[0]), "under two labels"),
    ],
)
def test_a_class_that_would_be_lost_or_doubled_is_refused(path, content, cause):
    pictures("data/{name}/{i}.png")
    write(path, content)
    with pytest.raises(upr.InputError, match=cause):
        loaded("data")


def test_inspect_shows_the_reading_and_the_pictures(capsys, refused):
    pictures("data/{name}/{i}.png")
    os.rename(b"data/red", b"data/caf\xe9<b>")
    write("data/blue/notes.txt", "")
    write("data/blue/broken.png", "text")
    assert main(["inspect", "data"]) == 0
    said = capsys.readouterr().out
    assert (
        "blue (5), caf\\xe9<b> (4), green (4)" in said and "blue/notes.txt" in said and "broken.png: it is not" in said
    )
    with open("inspect.html") as page:
        content = page.read()
    assert content.count("<img") == 12 and "<b>" not in content
    write("all.tar.gz", "x")
    assert "unpack it first" in refused("inspect", "all.tar.gz")
    assert "choose one of path, label" in refused("inspect", "data::lable=x")
