import contextlib
import errno
import gc
import re
import struct
import zlib

import numpy as np
import pi_heif
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageOps

import upr
from tests import toys
from upr import cache, config
from upr.data import datasets, decoding, prepared
from upr.data.images import Frame
from upr.data.opening import open_source
from upr.errors import InputError
from upr.main import main

FRAME = Frame(16, 2.0)
Y, X = np.mgrid[:32, :48]
CLEAN = Image.fromarray(np.stack([5 * X, 7 * Y, 2 * (X + Y)], axis=-1).astype(np.uint8))
GREY = CLEAN.convert("L")


TURNED = CLEAN.transpose(Image.Transpose.ROTATE_90)
# Orientation 6, and a resolution that is text.
ODD_EXIF = b"Exif\0\0II*\0" + struct.pack("<IH HHII HHI4s I", 8, 2, 0x0112, 3, 1, 6, 0x011A, 2, 3, b"72", 0)
BLACK_IS_ZERO = struct.pack("<HHIB", 262, 3, 1, 1)
pillow_heif.register_heif_opener()  # For its encoder.
pi_heif.register_heif_opener()


def swapped_profile():
    """sRGB's, with red and blue the other way round."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = re.sub(b"[rb]XYZ", lambda tag: b"rXYZ" if tag[0] == b"bXYZ" else b"bXYZ", profile)
    return swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))


def turned(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    return toys.encoded(CLEAN.transpose(Image.Transpose.ROTATE_90), format, exif=exif.tobytes(), quality=98)


FORMS = {
    **{format: (toys.encoded(CLEAN, format), CLEAN, 0) for format in ("TIFF", "BMP")},
    **{format: (toys.encoded(CLEAN, format, quality=98), CLEAN, 3) for format in ("JPEG", "WEBP", "HEIF")},
    **{f"turned {format}": (turned(format), CLEAN, 3) for format in ("JPEG", "PNG", "WEBP", "TIFF", "HEIF")},
    "CMYK": (toys.encoded(CLEAN.convert("CMYK"), "JPEG", quality=98), CLEAN, 3),
    "palette": (toys.encoded(CLEAN.quantize()), CLEAN, 3),
    "alpha": (toys.encoded(CLEAN.convert("RGBA")), CLEAN, 0),
    "transparent": (toys.encoded(Image.merge("LA", [Image.new("L", (48, 32)), ImageOps.invert(GREY)])), GREY, 0),
    "JPEG without its end": (toys.encoded(CLEAN, "JPEG", quality=98)[:-2], CLEAN, 3),
    "turned, with a mistyped tag": (toys.encoded(TURNED, "JPEG", quality=98, exif=ODD_EXIF), CLEAN, 3),
    "unparsable EXIF": (toys.encoded(CLEAN, exif=b"Exif\0\0junk"), CLEAN, 0),
    "16-bit negative": (
        toys.encoded(65535 - np.asarray(GREY).astype(np.uint16) * 257, "TIFF").replace(
            BLACK_IS_ZERO, BLACK_IS_ZERO[:-1] + b"\0"
        ),
        GREY,
        0,
    ),
    "with a profile": (toys.encoded(Image.merge("RGB", CLEAN.split()[::-1]), icc_profile=swapped_profile()), CLEAN, 1),
    "grey": (toys.encoded(GREY), GREY, 0),
    "grey with alpha": (toys.encoded(GREY.convert("LA")), GREY, 0),
    **{f"16-bit {f}": (toys.encoded(np.asarray(GREY).astype(np.uint16) * 257, f), GREY, 0) for f in ("PNG", "TIFF")},
    "float": (toys.encoded(np.asarray(GREY, np.float32) / 255, "TIFF"), GREY, 0),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_a_picture_gives_the_pixels_of_its_clean_form(tmp_path, form):
    content, clean, tolerance = FORMS[form]
    (tmp_path / "picture").write_bytes(content)
    expected = FRAME.fit(np.asarray(clean.convert("RGB")))
    for found in (FRAME.fit(content), FRAME.fit(tmp_path / "picture")):
        assert found.shape == (16, 24, 3)
        assert np.abs(found.astype(int) - expected).mean() <= tolerance


@pytest.mark.parametrize(
    ("shape", "fitted"), [((16, 100), (16, 32)), ((90, 60), (24, 16)), ((1, 1), (16, 16)), ((3, 900), (16, 32))]
)
def test_the_aspect_ratio_is_kept_up_to_the_frames(shape, fitted):
    assert FRAME.fit(toys.noise(1, 0, shape)[0]).shape == (*fitted, 3)


@pytest.mark.parametrize("side", [13_000, 100_000])
def test_a_huge_picture_is_refused_from_its_header(side):
    png = toys.encoded(CLEAN)
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    with pytest.raises(decoding.Unreadable, match="150,000,000 pixels"):
        FRAME.fit(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])


@pytest.mark.parametrize("content", [b"", b"text", toys.encoded(CLEAN, "JPEG")[:-100], toys.encoded(CLEAN)[:80]])
def test_a_damaged_picture_is_unreadable(content):
    with pytest.raises(decoding.Unreadable):
        FRAME.fit(content)


@pytest.fixture
def photos(tmp_path):
    folder = toys.write_folders(tmp_path / "photos", *toys.coloured(9, 0, (24, 16)))
    (folder / "green/0001.png").write_bytes(b"broken")
    return folder


@pytest.fixture
def decoded(monkeypatch):
    calls, decode = [], decoding.decode
    monkeypatch.setattr(decoding, "decode", lambda picture, *a, **k: calls.append(picture) or decode(picture, *a, **k))
    return calls


def test_the_cache_decodes_once_lists_the_unreadable_and_notices_changes(photos, decoded, capsys):
    def load():
        return datasets.ready(open_source(photos), config.Data(size=16, max_aspect=2.0))

    first, second = load(), load()
    assert len(decoded) == 9 + 1 and capsys.readouterr().err.count("0001.png: it is not an image") == 2
    assert first.labels.tolist() == second.labels.tolist() == [0, 0, 0, 1, 1, 2, 2, 2]
    assert second.name(3).endswith("green/0004.png")
    np.testing.assert_array_equal(second.pixels(FRAME).upright(3), toys.coloured(9, 0, (24, 16))[0][4])
    (photos / "green/0004.png").write_bytes(toys.encoded(new := toys.noise(1, 9, (16, 16))[0]))
    np.testing.assert_array_equal(load().pixels(FRAME).upright(3), new)


def test_prepare_resumes_and_gives_the_same_images(photos, tmp_path, monkeypatch, decoded, refused):
    monkeypatch.setattr(prepared, "_SHARD_BYTES", 4 * 16 * 16 * 3)
    command = ["prepare", f"--data={photos}", f"--output={tmp_path}/set", "--size=16", "--max_aspect=2"]
    assert main(command) == 0
    (tmp_path / "set/00001.json").unlink()
    with pytest.raises(InputError, match="partly prepared"):
        open_source(tmp_path / "set")
    assert main(command) == 0 and len(decoded) == 9 + 4 + 1

    found, expected = open_source(tmp_path / "set"), open_source(photos).select(np.delete(np.arange(9), 3))
    assert (found.class_names, found.labels.tolist()) == (expected.class_names, expected.labels.tolist())
    order = np.array([7, 0, 4, 4, 1])
    np.testing.assert_equal(found.read(order, FRAME), expected.read(order, FRAME))
    assert "holds other data" in refused(*command, "--size=8")
    assert "holds other data" in refused(*command, f"--output={tmp_path}")
    (tmp_path / "set/00000.array_record").write_bytes(b"damaged")
    with pytest.raises(InputError, match="damaged"):
        found.read(order, FRAME)


@pytest.mark.parametrize(
    "error", [MemoryError(), OSError(errno.EIO, "Input/output error"), OSError("broken data stream")]
)
def test_a_passing_failure_to_decode_is_not_remembered(tmp_path, monkeypatch, error):
    folder, as_rgb = toys.write_folders(tmp_path, *toys.coloured(6, 0)), decoding.as_rgb
    errors = [error]

    def failing_once(image, **options):
        if errors:
            raise errors.pop()
        return as_rgb(image, **options)

    monkeypatch.setattr(decoding, "as_rgb", failing_once)
    with contextlib.suppress(MemoryError, OSError):
        datasets.ready(open_source(folder), config.Data(size=12))
    assert not errors and len(datasets.ready(open_source(folder), config.Data(size=12))) == 6


def test_the_cache_has_one_entry_however_a_path_is_spelled_and_keeps_to_its_bound(tmp_path, monkeypatch, decoded):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    for name in "abcd":
        toys.write_folders(tmp_path / name, *toys.coloured(9, 0))
    (tmp_path / "link").symlink_to("a")
    for spelling in ("a", "./a/", "b/../a", "link", tmp_path / "a"):
        datasets.ready(open_source(spelling), config.Data(size=128))
    (entry,) = cache.folder("images").iterdir()
    assert len(decoded) == 9

    two_and_a_half = config.Data(size=128, cache_gib=2.5 * sum(p.stat().st_size for p in entry.rglob("*")) / 2**30)
    in_use = datasets.ready(open_source("a"), two_and_a_half)
    for name in "bcd":
        gc.collect()
        datasets.ready(open_source(name), two_and_a_half)
    assert len(list(cache.folder("images").iterdir())) == 2 and in_use.cache[1].pixels(Frame(128)).canvas.any()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (toys.encoded(Image.new("RGB", (9, 9), "navy")), "one flat colour"),
        (toys.encoded(Image.merge("LA", [Image.new("L", (48, 32), 255), GREY])), "blank when its transparent"),
        (toys.encoded(CLEAN, "TIFF", save_all=True, append_images=[CLEAN]), "2 pages"),
        (toys.encoded(np.asarray(GREY).astype(np.uint16) * 16), "reach only"),
    ],
)
def test_a_picture_whose_content_would_be_lost_is_unreadable_but_not_to_a_stored_run(content, cause):
    with pytest.raises(decoding.Unreadable, match=cause):
        FRAME.fit(content)
    assert Frame(8, rules=1).fit(content).shape == (8, 8, 3)


def deep_png(values):
    def chunk(tag, data):
        return struct.pack(">I", len(data)) + tag + data + struct.pack(">I", zlib.crc32(tag + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", values.shape[1], values.shape[0], 16, 2, 0, 0, 0))
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def test_twelve_bits_keep_their_range_which_is_fixed_for_the_source_and_stored(vit, tmp_path):
    images, labels = toys.coloured(12, 0, (42, 42))
    images[0] //= 8  # A dark picture stays dark.
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder := tmp_path / "data" / str(label)).mkdir(parents=True, exist_ok=True)
        (folder / f"{index:02}.png").write_bytes(deep_png(np.round(image * (4095 / 255))))
    upr.train(
        upr.load_config("photos", vit | {"data.train": tmp_path / "data", "prescription.method": "none"}),
        tmp_path / "run",
    )
    trained = upr.load(tmp_path / "run").trained
    assert trained.data.white == 4095
    np.testing.assert_array_equal(trained.forward.predictor.frame.fit(tmp_path / "data/0/00.png"), images[0])
