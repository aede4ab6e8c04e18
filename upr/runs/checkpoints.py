"""Asynchronous Orbax checkpoints that restore on any number of devices, and are checked when they do."""

import contextlib
import errno
import functools
import hashlib
import logging
import os
import sys
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from upr import console, distributed, files
from upr.errors import InputError
from upr.runs.folder import CHECKPOINTS, DAMAGED, saved_steps

type Items = dict[str, Any]  # Trees of arrays, by name.


def _checksums(tree: Any) -> list[Any]:
    """Orbax does not notice a changed byte in an array."""
    unsigned = (leaf.view(f"uint{8 * min(leaf.dtype.itemsize, 4)}") for leaf in jax.tree.leaves(tree))
    return [leaf.sum(dtype=np.uint32) for leaf in unsigned]


@jax.jit
def _inspect(items: Items) -> tuple[jax.Array, dict[str, jax.Array]]:
    finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(items)]).all()
    return finite, {name: jnp.stack(_checksums(item)) for name, item in items.items()}


@functools.cache
def _ignore_stragglers() -> None:
    """Orbax raises the first array's failure. Its threads and TensorStore's go on reporting the others' after that."""
    logging.getLogger("absl").addFilter(lambda record: "_SignalingThread" not in str(record.msg))
    logging.getLogger("asyncio").addFilter(lambda record: "RESOURCE_EXHAUSTED" not in str(record.exc_info))
    logging.getLogger("asyncio").addFilter(lambda record: "/orbax/" not in str(record.msg))  # Where a task is defined.
    report = sys.unraisablehook
    sys.unraisablehook = lambda event: None if str(event.exc_value) == "Event loop is closed" else report(event)


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """Orbax and asyncio log a traceback for each array that they cannot read or write."""
    _ignore_stragglers()
    loggers, drop = [logging.getLogger(name) for name in ("absl", "asyncio")], logging.Filter("nothing")
    for logger in loggers:
        logger.addFilter(drop)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(drop)


def _read(path: Path, names: list[str]) -> Items:
    """Into this host's memory, without waiting for any other host."""
    handler, items = ocp.PyTreeCheckpointHandler(), {}
    checksums = files.read_json(path / "checksums" / "metadata")
    for name in names:
        place = epath.Path(path.resolve() / name)
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), handler.metadata(place).tree)
        items[name] = handler.restore(place, args=ocp.args.PyTreeRestore(restore_args=as_numpy))
        if _checksums(items[name]) != checksums[name]:
            raise ValueError("its checksums differ")
    return items


def _system_error(error: BaseException | None) -> BaseException | None:
    """The first among an error's causes that says nothing about the stored bytes."""
    while error:
        if isinstance(error, MemoryError | OSError) and not isinstance(error, FileNotFoundError):
            return error
        error = error.__cause__ or error.__context__
    return None


def _read_if_intact(path: Path, names: list[str]) -> Items | None:
    """None if its bytes are wrong or missing. A failure to read them is raised.

    Orbax reports both as a plain exception. So a checkpoint is damaged only if it fails twice, and plain reads of all
    its files succeed in between.
    """
    for _ in range(2):
        try:
            with _silenced():
                return _read(path, names)
        except Exception as error:
            if cause := _system_error(error):
                raise cause from None
        for folder, _folders, stored in os.walk(path, onerror=_reraise):
            for name in stored:
                with open(os.path.join(folder, name), "rb") as file:
                    while file.read(2**24):
                        pass
    return None


def _reraise(error: OSError) -> None:
    raise error


def check_shapes(folder: Path, found: Items, wanted: Items) -> None:
    def described(items: Items) -> dict[str, str]:
        leaves = jax.tree.leaves_with_path(items)
        return {
            jax.tree_util.keystr(keys, simple=True, separator="/"): f"{x.dtype}{list(x.shape)}" for keys, x in leaves
        }

    stored, built = described(found), described(wanted)
    for name in sorted(stored | built, reverse=True):
        if stored.get(name) != built.get(name):
            raise InputError(
                f"The checkpoint in {folder} has {name} as {stored.get(name, 'absent')}, and the code now makes it "
                f"{built.get(name, 'absent')}; use the network and optimiser that the run was trained with."
            )


def newest(folder: Path, names: list[str]) -> tuple[int, Items] | None:
    """The step and the named items of the newest checkpoint that every host finds intact."""
    for step in map(int, distributed.from_leader({"steps": saved_steps(folder)})["steps"]):
        with distributed.failing_together():
            items = _read_if_intact(folder / CHECKPOINTS / str(step), names)
        if distributed.gather(items is not None).all() and items:
            return step, items
        console.say(f"The checkpoint of step {step} is damaged, and is passed over.")
    return None


def fingerprint(folder: Path, step: int) -> str:
    """Equal for checkpoints of the same weights."""
    checksums = files.read_json(folder / CHECKPOINTS / str(step) / "checksums" / "metadata")
    return hashlib.sha256(repr(checksums["variables"]).encode()).hexdigest()


def restore_variables(folder: Path, shapes: Any) -> tuple[int, Any] | None:
    if not (found := newest(folder, ["variables"])):
        return None
    step, items = found
    check_shapes(folder, items, {"variables": shapes})
    return step, items["variables"]


def resume(folder: Path, shapes: Items) -> Items | None:
    """What to go on from, or None for a new start. Newer checkpoints are damaged, and are moved out of the way."""
    step, items = newest(folder, list(shapes)) or (0, None)
    if items:
        check_shapes(folder, items, shapes)
    damaged = [newer for newer in saved_steps(folder) if newer > step] if distributed.is_leader() else []
    for newer in damaged:
        (folder / DAMAGED).mkdir(exist_ok=True)
        (folder / CHECKPOINTS / str(newer)).rename(folder / DAMAGED / f"{newer}-{uuid.uuid4().hex[:8]}")
    distributed.barrier()
    return items


class Writer(contextlib.ExitStack):
    """Keeps the newest two checkpoints. Leaving the context waits until the last is on disk."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._path = folder.resolve() / CHECKPOINTS
        options = ocp.CheckpointManagerOptions(
            preservation_policy=ocp.checkpoint_managers.LatestN(2), cleanup_tmp_directories=True
        )
        self._manager = ocp.CheckpointManager(self._path, options=options)
        self.enter_context(_silenced())
        self.callback(self._explained, self._manager.close)

    def _explained(self, call: Callable[[], Any]) -> None:
        """A save that fails in the background raises at the next call, and TensorStore's errors are ValueErrors."""
        try:
            call()
        except (ValueError, OSError) as error:
            cause = os.strerror(errno.ENOSPC) if "RESOURCE_EXHAUSTED" in str(error) else str(error)[:300]
            raise OSError(f"Cannot save a checkpoint in {self._path} ({cause})") from error

    def save(self, step: int, items: Items) -> bool:
        """False, and nothing is saved, if a value is not finite."""
        finite, checksums = jax.device_get(distributed.local(_inspect(items)))
        if finite:
            arrays = {name: ocp.args.StandardSave(item) for name, item in items.items()}
            sums = ocp.args.JsonSave({name: values.tolist() for name, values in checksums.items()})
            composite = ocp.args.Composite(checksums=sums, **arrays)
            self._explained(lambda: self._manager.save(step, args=composite, force=True))
        return bool(finite)

    def latest(self) -> int | None:
        return self._manager.latest_step()
