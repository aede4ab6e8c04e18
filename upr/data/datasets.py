"""A run's data: the sources of its config, opened, checked, filtered and split."""

import dataclasses
import hashlib
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from upr import cache, console, files, metrics
from upr.config import Data
from upr.data import answers, decoding, identity, joined, labeled, labels, opening, prepared, specs, wordnet
from upr.data.images import Frame
from upr.data.readers import folders, rotated
from upr.data.source import Source, prefetched, spans
from upr.errors import InputError

_WHITES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
_MEMORY_BYTES = 2**31  # A source up to this size is read once and kept.


@dataclasses.dataclass(frozen=True)
class Datasets:
    """`fingerprints` are of the sets as they were given, before anything that the run trains on was left out."""

    frame: Frame
    fingerprints: dict[str, str]
    train: Source
    seen: identity.Seen  # Of `train` alone.
    test: Source | None = None
    validation: Source | None = None
    universum: Source | None = None
    unknown: Source | None = None
    answered: Source | None = None  # Pictures that `data.answers` adds, with labels in 0..k.
    seen_before: np.ndarray | None = None  # The hashes of the images that the first weights were trained on.

    def parts(self, *names: str) -> dict[str, Source]:
        """Those of the named parts that there are."""
        return {name: part for name in names if (part := getattr(self, name))}

    def without_pool(self) -> Datasets:
        fingerprints = {name: value for name, value in self.fingerprints.items() if name != "universum"}
        return dataclasses.replace(self, fingerprints=fingerprints, universum=None)


def frame_of(data: Data) -> Frame:
    return Frame(data.size, data.max_aspect, squash=data.fit == "squash", white=data.white, rules=data.rules)


def measure_white(sources: Sequence[Source]) -> float:
    """The top of the smallest usual range that holds all their pictures of over 8 bits; 0 if they have none."""

    def brightest(source: Source) -> list[float]:
        def of_rows(rows: np.ndarray) -> list[float | None]:
            pictures = source.reader.fetch(source.reader_rows(rows))
            return [decoding.brightest(each) for each in pictures if not isinstance(each, np.ndarray)]

        return [value for some in prefetched(of_rows, spans(len(source), 32)) for value in some if value is not None]

    # Of a source whose sample has such a picture, all are read.
    deep = [each for each in sources if each.reader.stamp(np.arange(0), str) and brightest(each.sample(200))]
    largest = max((value for source in deep for value in brightest(source)), default=0)
    return float(next((white for white in _WHITES if white >= largest), largest)) if largest else 0.0


def settled(data: Data) -> Data:
    """`data` with what it leaves to the sources filled in: their splits, and the value of white."""
    data = labeled.with_splits(data)
    if data.white or data.rules == 1:
        return data
    given = [spec for spec in (data.train, data.validation, data.test) if spec]
    of_files = [spec for spec in given if not all(map(specs.is_of_bytes, specs.parts(spec)))]
    return dataclasses.replace(data, white=measure_white([opening.open_source(spec) for spec in of_files]))


def _ready_labeled(source: Source, data: Data) -> Source:
    readable = ready(source, data)
    if data.rules == 1:
        return readable
    labeled.check_no_class_lost(source, readable)
    return labeled.without_disputed(readable, frame_of(data))


def ready(source: Source, data: Data) -> Source:
    """`source` made quick to read: decoded once if the cache may hold it, and in memory if it is small."""
    frame = frame_of(data)
    encoded = source.reader.stamp(np.arange(0), str) is not None
    usual = dataclasses.replace(frame, max_aspect=min(frame.max_aspect, 4 / 3))
    if encoded and len(source) * usual.bytes <= data.cache_gib * 2**30:
        source = prepared.cached(source, frame)
        cache.trim(cache.DATA, data.cache_gib)
    if len(source) * frame.bytes <= _MEMORY_BYTES:
        source = source.in_memory(frame)
    return identity.with_hashes(source, frame) if len(source) <= identity.MOST_HASHED else source


def _without_listed(pool: Source, path: Path) -> Source:
    """The list counts the whole file's rows from 1, as the published list of CIFAR's rows in Tiny Images does."""
    if not path.is_file():
        raise InputError(f"There is no file {path}; check data.exclude.")
    words = files.read_text(path).split()
    are_numbers = all(word.isascii() and word.isdecimal() and len(word) < 19 for word in words)
    if not (are_numbers and isinstance(pool.rows, range)):
        raise InputError(f"data.exclude, {path}, must hold row numbers that count from 1, one on each line.")
    # That list has a 0 for each CIFAR image that is not in Tiny Images.
    listed = np.array(words, np.int64) - 1 - pool.rows.start
    kept = np.delete(np.arange(len(pool), dtype=np.int32), listed[(listed >= 0) & (listed < len(pool))])
    if not len(kept):
        raise InputError(f"{path} lists every row of {pool.spec}; check data.exclude.")
    console.say(f"Left out the {len(pool) - len(kept):,} pool images that {path} lists.")
    return dataclasses.replace(
        pool, rows=kept + pool.rows.start, labels=None if pool.labels is None else pool.labels[kept]
    )


def _without_classes(pool: Source, names: Sequence[str]) -> Source:
    if pool.labels is None or not set(names) <= set(pool.class_names):
        missing = min(set(names) - set(pool.class_names), default=names[0])
        raise InputError(f"{pool.spec} has no class {missing!r}; change data.exclude_classes, or empty it.")
    kept = np.flatnonzero(~np.isin(pool.labels, [pool.class_names.index(name) for name in names]))
    if not len(kept):
        raise InputError(f"data.exclude_classes names every class of {pool.spec}; leave some in.")
    console.say(f"Left out the {len(pool) - len(kept):,} pool images of the classes in data.exclude_classes.")
    return pool.select(kept)


def _steady_sample(pool: Source, count: int) -> Source:
    """Files are chosen by their own names, so that a few new ones change little of the sample."""
    if not isinstance(pool.reader, folders.FileReader):
        return pool.sample(count)
    names = (os.fsencode(os.path.basename(pool.name(row))) for row in range(len(pool)))
    lots = np.array([hashlib.sha256(name).digest()[:8] for name in names])
    return pool.select(np.sort(np.argsort(lots, kind="stable")[:count]))


def universum(pool: Source, data: Data, class_names: tuple[str, ...]) -> Source:
    """The pool after its filters, without labels."""
    if data.exclude:
        pool = _without_listed(pool, Path(data.exclude).expanduser())
    if data.exclude_classes:
        pool = _without_classes(pool, [name.strip() for name in data.exclude_classes.split(",")])
    pool = wordnet.filtered(pool, class_names, Path(data.wordnet).expanduser(), descendants=not data.keep_descendants)
    if 0 < data.universum_limit < len(pool):
        console.say(f"Using {data.universum_limit:,} of the pool's {len(pool):,} images (data.universum_limit).")
        pool = _steady_sample(pool, data.universum_limit) if data.rules > 1 else pool.sample(data.universum_limit)
    return ready(dataclasses.replace(pool, labels=None), data)


def with_rotated_copies(pool: Source | None, train: Source, data: Data) -> Source | None:
    """They join a pool after its cleaning, to which they would look like the known classes."""
    if not (pool and data.rotated_copies):
        return pool
    return joined.join(pool, ready(rotated.copies(train, data.rotated_copies, frame_of(data)), data))


def split(source: Source, count: int, data: Data) -> tuple[Source, Source]:
    """The rest, and about `count` images in the classes' proportions. Copies of an image stay on one side."""
    classes, frame = labels.of(source), frame_of(data)
    if data.rules > 1:
        groups = identity.copy_groups(source, frame)
    else:
        groups = identity.image_hashes(source, frame)[:, 0] if source.loaded else np.arange(len(source))
    first = np.random.RandomState(0).permutation(np.sort(np.unique(groups, return_index=True)[1]))
    first = first[np.argsort(classes[first], kind="stable")]
    rank = np.arange(len(first)) - np.searchsorted(classes[first], classes[first])
    sizes = np.bincount(classes[first])[classes[first]]
    spare = rank < sizes - 1  # Every class keeps an image to train on.
    chosen = np.isin(groups, groups[first[spare][np.argsort(((rank + 0.5) / sizes)[spare], kind="stable")[:count]]])
    if not chosen.any():
        raise InputError(f"{source.spec} has no images to spare for testing; give more, or a data.test.")
    return source.select(np.flatnonzero(~chosen)), source.select(np.flatnonzero(chosen))


def _split_test(source: Source, data: Data) -> tuple[Source, Source]:
    return split(source, math.ceil(data.holdout * len(source)), data)


def _calibration_count(labeled: int, keep: float, holdout: float) -> int:
    """Enough, if a third of the images allows, that one or two odd ones do not decide the threshold; 0 if too few."""
    affordable = [count for rank in (1, 2, 3) if (count := metrics.images_needed(keep, rank=rank)) <= labeled / 3]
    return max(*affordable, math.ceil(holdout * labeled)) if affordable else 0


def load(
    data: Data,
    *,
    with_pool: bool = True,
    cleaned: bool = False,
    keep: float = 0.0,
    hold_out: bool = True,
    note: str = "",
) -> Datasets:
    """`cleaned` says that the pool will lose its copies of labeled images, and `keep` asks for a validation set.

    Unless `hold_out`, no labeled image is split off for either that or a test.
    """
    frame = frame_of(data)
    parts: dict[str, Any] = {}
    for name, spec in specs.fields(data, with_pool=with_pool).items():  # All are checked before anything slow begins.
        with specs.in_field(name, note):
            parts[name] = labeled.open_labeled(spec, data, name) if name in specs.LABELED else opening.open_source(spec)
    labels.check_classes(parts["train"], one_will_do=bool(data.universum) or not hold_out)
    class_names = parts["train"].class_names
    for name in filter(parts.__contains__, specs.LABELED):
        parts[name] = labels.matched(parts[name], class_names)
    if data.answers:
        given_answers = answers.read(Path(data.answers).expanduser(), class_names)
        parts["train"], answered = answers.apply(given_answers, parts["train"], parts.get("universum"))
        parts |= {"answered": answered} if answered else {}
    for name, part in reversed(parts.items()):
        if name == "universum":
            parts[name] = universum(part, data, class_names)
        else:
            parts[name] = _ready_labeled(part, data) if name in specs.LABELED else ready(part, data)

    if hold_out and "test" not in parts:
        parts["train"], parts["test"] = _split_test(parts["train"], data)
        console.say(f"No data.test was given, so {len(parts['test']):,} labeled images are held out for testing.")
    pool = [parts["universum"]] if "universum" in parts else []
    given = {name for name in ("validation", "test", "unknown") if getattr(data, name)}
    if (
        hold_out
        and keep
        and "validation" not in parts
        and (count := _calibration_count(len(parts["train"]), keep, data.holdout))
    ):
        parts["train"], parts["validation"] = split(parts["train"], count, data)
        console.say(f"{len(parts['validation']):,} labeled images are held out to set the threshold.")
    fingerprints = {
        name: identity.fingerprint(part, frame, labeled=name not in ("universum", "unknown"))
        for name, part in parts.items()
    }

    extra = [parts["answered"]] if "answered" in parts else []
    of_train = identity.Seen.of(frame, parts["train"])
    with_copies = of_train.with_hashes_of(extra + pool)
    seen = of_train.with_hashes_of(extra) if cleaned else with_copies
    if data.rules == 1 and "validation" in given:  # Its fingerprint was taken without the exact copies.
        others = ~np.isin(identity.image_hashes(parts["validation"], frame)[:, 0], seen.hashes)
        fingerprints["validation"] = identity.fingerprint(
            parts["validation"].select(np.flatnonzero(others)), frame, labeled=True
        )
    for name in filter(parts.__contains__, ("validation", "test", "unknown")):
        parts[name] = (with_copies if name == "unknown" else seen).unseen(parts[name], own_split=name not in given)
    if extra and pool and pool[0].hashes is not None:  # An answer holds for the picture's copies too.
        is_open = ~np.isin(identity.copy_groups(pool[0], frame), identity.copy_groups(extra[0], frame))
        parts["universum"] = pool[0].select(np.flatnonzero(is_open)) or None
    return Datasets(frame, fingerprints, seen=of_train, **parts)


def known(spec: str, data: Data, class_names: tuple[str, ...]) -> Source:
    """A source of known images, with a trained run's labels."""
    return _ready_labeled(labels.matched(labeled.open_labeled(spec, data), class_names), data)


def test_set(data: Data, class_names: tuple[str, ...], fingerprint: str) -> Source:
    """A trained run's test set. One that was split off can be found again only in the same labeled images."""
    frame = frame_of(data)
    if data.test:
        return known(data.test, data, class_names)
    train = labels.matched(labeled.open_labeled(data.train, data, "train"), class_names)
    if data.answers:
        train, _ = answers.apply(answers.read(Path(data.answers), class_names), train, None)
    rest, test = _split_test(_ready_labeled(train, data), data)
    if identity.fingerprint(test, frame, labeled=True) != fingerprint:
        raise InputError(
            f"The test images were split off {data.train}, which has changed since; give others with --data."
        )
    return identity.Seen.of(frame, rest).unseen(test, own_split=True)
