import contextlib
import io
import os
import tarfile
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import upr
from tests import toys
from upr.data import datasets, feeds, labels, wordnet
from upr.data.images import Frame
from upr.data.opening import open_source
from upr.data.readers import arrays
from upr.runs.describe import load_data

FRAME, DATA = Frame(12), upr.config.Data(size=12)
IMAGES, LABELS = toys.coloured(9, 0)
BY_NAME = np.argsort(np.array(toys.CLASSES)[LABELS], kind="stable")


def contents(spec, frame=FRAME):
    source = open_source(spec)
    return source.pixels(frame).canvas, source.labels is not None and [source.class_names[i] for i in source.labels]


def assert_holds(spec, rows):
    images, names = contents(spec)
    np.testing.assert_array_equal(images, IMAGES[rows])
    assert names == [toys.CLASSES[label] for label in LABELS[rows]]


@pytest.mark.parametrize(
    ("suffix", "rows"),
    [("", slice(None)), ("[:4]", slice(4)), ("[2:5]", slice(2, 5)), ("[-3:]", slice(-3, None)), ("[:33%]", slice(3))],
)
def test_slices(tmp_path, suffix, rows):
    assert_holds(toys.save(tmp_path / "a.npz", IMAGES, LABELS) + suffix, rows)


@pytest.mark.parametrize(
    "stored", [IMAGES, np.asfortranarray(IMAGES), IMAGES.transpose(0, 3, 1, 2), IMAGES.astype(">i4")]
)
def test_npy_in_any_layout(tmp_path, stored):
    np.save(tmp_path / "a.npy", stored)
    np.testing.assert_array_equal(
        open_source(f"{tmp_path}/a.npy[1:]").read(np.array([5, 0]), FRAME).canvas, IMAGES[[6, 1]]
    )


@pytest.mark.parametrize(
    ("arrays_", "cause"),
    [
        ({"images": IMAGES / 255}, "scale is ambiguous"),
        ({"images": IMAGES.astype(int) * 2}, "outside 0 to 255"),
        ({"images": IMAGES.reshape(9, -1)}, "shape"),
        ({"x": IMAGES}, "name them images"),
        ({"images": IMAGES, "labels": LABELS[:5]}, "give one each"),
        ({"images": IMAGES, "labels": LABELS + 0.5}, "whole numbers"),
        ({"images": IMAGES, "labels": LABELS, "class_names": np.array(toys.CLASSES, object)}, "never loaded"),
        ({"images": IMAGES[:0]}, "holds no images"),
    ],
)
def test_bad_arrays_are_refused(tmp_path, arrays_, cause):
    np.savez(tmp_path / "a.npz", **arrays_)
    with pytest.raises(upr.InputError, match=cause):
        contents(tmp_path / "a.npz")


@pytest.mark.parametrize("name", ["a.npz", "a.npy", "a.bin", "a.tar", "a.csv"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut short"])
def test_damaged_files_are_refused(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(upr.InputError, match=name):
        open_source(tmp_path / name)


@given(
    st.sampled_from(["a.npy", "a.npz", "a.tar"]),
    st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), max_size=4),
)
@settings(max_examples=300)
def test_any_damage_to_an_array_or_a_tar_is_read_or_refused(tmp_path_factory, name, changes):
    file, images = io.BytesIO(), np.zeros((2, 4, 4, 3), np.uint8)
    np.save(file, images) if name == "a.npy" else np.savez_compressed(file, images=images, labels=[0, 1])
    content = bytearray(toys.tar({"é/a.png": toys.encoded(images[0])}) if name == "a.tar" else file.getvalue())
    for position, value in changes:
        content[position % len(content)] = value
    (path := tmp_path_factory.getbasetemp() / name).write_bytes(content)
    with contextlib.suppress(upr.InputError):
        assert open_source(path).try_read(np.arange(1), Frame(4))[0].canvas.shape == (1, 4, 4, 3)


def test_archives_and_arrays_over_their_limits_are_refused_from_their_headers(tmp_path, monkeypatch):
    header = tarfile.TarInfo("huge.png")
    header.size = 2**30 + 512
    (tmp_path / "a.tar").write_bytes(header.tobuf())
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.uint8, (1, 13_000, 13_000))
    np.savez_compressed(tmp_path / "a.npz", images=np.zeros((1000, 32, 32), np.uint8))
    monkeypatch.setattr("upr.data.readers.arrays.MAX_NPZ_BYTES", 10**6)
    for name, cause in (("a.tar", "limit of 1 GiB"), ("a.npy", "150,000,000 pixels"), ("a.npz", "unpacks to")):
        with pytest.raises(upr.InputError, match=cause):
            open_source(tmp_path / name)


def test_a_tar_member_with_a_path_outside_is_only_read(tmp_path):
    (tmp_path / "in").mkdir()
    picture = toys.encoded(toys.noise(1, 0)[0])
    (tmp_path / "in/a.tar").write_bytes(
        toys.tar({"../up.png": picture, f"{tmp_path}/root.png": picture, "a.png": picture})
    )
    source = datasets.ready(open_source(tmp_path / "in/a.tar"), upr.Config().data)
    assert len(source) == 2 and {path.name for path in tmp_path.rglob("*")} == {"in", "a.tar"}


def test_joined_sources_read_as_one_and_notice_a_change_in_any_part(tmp_path):
    images, data = toys.noise(9, 0), upr.load_config("cifar10_small", {"data.size": 12}).data
    folder = toys.write_folders(tmp_path / "a + b", images[:3], [0] * 3)
    assert len(open_source(folder)) == 3
    folder = folder.rename(tmp_path / "a")
    for rest in (images[3:], images[3:] ^ 1):
        source = open_source(f"{folder}[1:] + {toys.save(tmp_path / 'b.npz', rest)}[:4]")
        np.testing.assert_array_equal(datasets.ready(source, data).pixels(Frame(12)).canvas, [*images[1:3], *rest[:4]])
    assert (source.name(1), source.name(2)) == (f"{folder}/red/0002.png", f"{tmp_path}/b.npz[0]")


def test_noise_is_uniform_and_each_image_depends_only_on_its_row():
    whole, part = (open_source(spec).pixels(Frame(32)).canvas for spec in ("noise:20", "noise:99[5:7]"))
    np.testing.assert_array_equal(whole[5:7], part)
    assert whole.std() == pytest.approx(73.9, abs=1) and not np.array_equal(whole[0], whole[1])


def test_bin_files_are_column_major_and_stl10_is_area_averaged(tmp_path):
    tiny, large = toys.noise(4, 0, (32, 32)), toys.noise(2, 0, (96, 96))
    tiny.transpose(0, 3, 2, 1).tofile(tmp_path / "tiny_images.bin")
    np.testing.assert_array_equal(contents(tmp_path / "tiny_images.bin", Frame(32))[0], tiny)
    large.transpose(0, 3, 2, 1).tofile(tmp_path / "train_X.bin")
    (tmp_path / "train_y.bin").write_bytes(bytes([2, 1]))
    (tmp_path / "class_names.txt").write_text("airplane\nbird\n")
    images, names = contents(tmp_path / "train_X.bin", Frame(32))
    np.testing.assert_allclose(images, large.reshape(2, 32, 3, 32, 3, 3).mean(axis=(2, 4)), atol=1)
    assert names == ["bird", "airplane"]
    with pytest.raises(upr.InputError, match="32- or 96-pixel"):
        open_source((tmp_path / "train_X.bin").rename(tmp_path / "renamed.bin"))


def test_the_exclusion_list_counts_the_whole_files_rows_from_one(toy, tmp_path):
    (tmp_path / "rows.txt").write_text("0\n1\n3\n6\n6\n70\n")
    config = toys.config(toy, data__universum=toy["data.universum"] + "[1:6]", data__exclude=tmp_path / "rows.txt")
    np.testing.assert_array_equal(load_data(config).universum.pixels(FRAME).canvas, toys.noise(70, 2)[[1, 3, 4]])


def test_class_folders_ignore_what_systems_leave_in_them(tmp_path):
    toys.write_folders(tmp_path, IMAGES, LABELS)
    for name in (
        ".DS_Store",
        "red/._0000.png",
        "red/Thumbs.db",
        "red/boxes.txt",
        ".ipynb_checkpoints/a.png",
        "__MACOSX/a.png",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"junk")
    (tmp_path / "red/loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "red/pipe")
    (tmp_path / "blue/0002.png").rename(tmp_path / "blue/0002 фото [1].JPG")
    assert_holds(tmp_path, BY_NAME)


def test_a_loose_picture_has_no_class_but_a_loose_licence_is_left_out(toy, tmp_path):
    folder = toys.write_folders(tmp_path / "train", IMAGES, LABELS)
    (folder / "LICENSE").write_text("text")
    config = toys.config(toy, data__train=folder)
    assert len(load_data(config).train) == 9
    (folder / "loose.png").write_bytes(toys.encoded(IMAGES[0]))
    with pytest.raises(upr.InputError, match=r"loose\.png has no class"):
        load_data(config)
    toys.write_folders(tmp_path / "val", IMAGES, LABELS)
    with pytest.raises(upr.InputError, match="splits"):
        load_data(toys.config(toy, data__train=tmp_path))


def test_tars_are_read_in_place(tmp_path):
    members = {
        name: {f"../{i}.png": b"", f"{i}.png": toys.encoded(IMAGES[i])}
        for name, i in zip(toys.CLASSES, range(3), strict=True)
    }
    (tmp_path / "classes").mkdir()
    for name, content in members.items():
        (tmp_path / f"classes/{name}.tar").write_bytes(toys.tar(content))
    (tmp_path / "nested.tar").write_bytes(
        toys.tar({f"{name}.tar": toys.tar(content) for name, content in members.items()})
    )
    (tmp_path / "one.tar").write_bytes(
        toys.tar({f"top/{toys.CLASSES[i]}/{i}.png": toys.encoded(IMAGES[i]) for i in range(3)})
    )
    for name in ("classes", "nested.tar", "one.tar"):
        assert_holds(tmp_path / name, [2, 1, 0])


LISTS = {
    "plain.csv": ("path,label\n{0},red\n{1},green\n", "utf-8"),
    "headless.csv": ("{0},red\n{1},green", "utf-8"),
    "excel.csv": ('Label;Note;File name\r\nred;"a;b";{0}\r\n;;\r\n green ;;"{1}"\r\n', "utf-8-sig"),
    "windows.csv": ("My photos\n\npath,label\n{0},red\n{1},green\n", "cp1252"),
    "unicode.txt": ("path\tlabel\r\n{0}\tred\r\n{1}\tgreen\r\n", "utf-16"),
    "spaces.txt": ("{0} red\n\n{1}   green\n", "utf-8"),
}


@pytest.mark.parametrize("name", LISTS)
def test_lists_as_people_save_them(tmp_path, name):
    (tmp_path / "été").mkdir()
    for index, file in enumerate(("a b.png", "c.PNG")):
        (tmp_path / "été" / file).write_bytes(toys.encoded(IMAGES[index]))
    text, encoding = LISTS[name]
    (tmp_path / name).write_bytes(text.format("été/a b.png", "été\\c.PNG").encode(encoding))
    assert_holds(tmp_path / name, [0, 1])


def test_openood_lists_find_their_images(tmp_path):
    toys.write_folders(tmp_path / "images_classic/toy", IMAGES, LABELS)
    (path := tmp_path / "benchmark_imglist/toy/test.txt").parent.mkdir(parents=True)
    path.write_text("toy/red/0000.png 10\ntoy/green/0001.png 2\ntoy/blue/0002.png -1\n")
    source = open_source(path)
    assert (source.class_names, source.labels.tolist()) == (("2", "10"), [1, 0, -1])
    np.testing.assert_array_equal(source.pixels(FRAME).canvas, IMAGES[:3])


@given(st.text('ab.png,;"\t\r\n -1\0', max_size=60), st.sampled_from(["list.csv", "list.txt"]))
def test_any_list_is_read_or_refused(tmp_path_factory, text, name):
    path = tmp_path_factory.mktemp("fuzz") / name
    path.with_name("a.png").touch()
    path.write_text(f"path,label\na.png,x\n{text}")
    try:
        assert open_source(path).name(0).endswith("a.png")
    except upr.InputError as error:
        assert name in str(error)


def test_classes_are_matched_by_name(tmp_path):
    folder = toys.write_folders(tmp_path, IMAGES[:2], [0, 1], [unicodedata.normalize("NFD", "café"), "apple"])
    assert labels.matched(open_source(folder), ("zebra", "café", "apple")).labels.tolist() == [2, 1]
    with pytest.raises(upr.InputError, match="label apple"):
        labels.matched(open_source(folder), ("zebra", "café"))
    numbers = arrays.from_arrays("numbers", IMAGES[:2], np.array([2, 1]))
    assert labels.matched(numbers, toys.CLASSES).labels.tolist() == [2, 1]
    assert labels.matched(numbers, ("1", "2")).labels.tolist() == [1, 0]


@given(st.lists(st.integers(2, 40), min_size=2, max_size=4))
def test_a_split_is_stratified_and_keeps_copies_and_mirror_images_together(sizes):
    classes = np.repeat(np.arange(len(sizes)), sizes)
    images = toys.noise(len(classes), 0)
    source = arrays.from_arrays("twice", np.concatenate([images, images[:, :, ::-1]]), np.tile(classes, 2))
    rest, held = datasets.split(source, len(classes) // 4, DATA)
    assert len(held) == 2 * (len(classes) // 4) == len(source) - len(rest)
    assert not set(held.rows % len(classes)) & set(rest.rows % len(classes))
    np.testing.assert_allclose(np.bincount(held.labels, minlength=len(sizes)) / 2, np.array(sizes) / 4, atol=1.5)


@pytest.mark.parametrize(("labeled", "held_out"), [(56, 0), (57, 19), (117, 39), (245, 59), (2000, 300)])
def test_enough_images_are_held_out_for_a_steady_threshold(toy, tmp_path, labeled, held_out):
    train = toys.save(tmp_path / "train.npz", *toys.coloured(labeled, 0))
    assert len(load_data(toys.config(toy, data__train=train, prescription__keep=0.95)).validation or ()) == held_out


def test_a_sample_is_the_same_in_every_release():
    assert arrays.from_arrays("many", np.zeros((1000, 1, 1), np.uint8)).sample(4).rows.tolist() == [137, 428, 650, 886]


def test_the_normalization_ignores_the_blank_canvas():
    images = toys.coloured(9, 0, (12, 18))[0]
    source = arrays.from_arrays("wide", images)
    moments = feeds.measure_normalization(source, Frame(12, 2.0))
    np.testing.assert_allclose(moments, [images.mean(axis=(0, 1, 2)), images.std(axis=(0, 1, 2))])


def test_the_wordnet_filter_drops_the_classes_their_ancestors_and_descendants(tmp_path, capsys):
    root, parent, other_parent, task, child, grandchild, sibling, unlisted = ids = [f"n{i:08}" for i in range(8)]
    edges = [
        (root, parent),
        (parent, task),
        (other_parent, task),
        (task, child),
        (child, grandchild),
        (parent, sibling),
    ]
    (path := tmp_path / "is_a.txt").write_text("".join(f"{a} {b}\n" for a, b in edges))
    pool = arrays.from_arrays("pool", IMAGES[:8], np.arange(8), np.array(ids))

    def kept(**options):
        return [ids[label] for label in wordnet.filtered(pool, [task], path, **options).labels]

    assert kept(descendants=True) == [sibling, unlisted]
    assert "ancestors: 3 classes, 3 images; descendants: 2 classes" in capsys.readouterr().err
    assert kept(descendants=False) == [child, grandchild, sibling, unlisted]
    assert wordnet.filtered(pool, toys.CLASSES, tmp_path / "absent", descendants=True) is pool
    with pytest.raises(upr.InputError, match=r"image-net\.org"):
        wordnet.filtered(pool, [task], tmp_path / "absent", descendants=True)
