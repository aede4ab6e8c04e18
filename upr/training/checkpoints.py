"""Asynchronous Orbax checkpoints that restore on any number of devices, and are checked when they do."""

import contextlib
import errno
import functools
import logging
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from upr import console
from upr import mesh as meshes
from upr.errors import InputError
from upr.training.run import CHECKPOINTS, saved_steps
from upr.training.state import State


def _items(state: State) -> dict[str, Any]:
    """Optax's own classes stay out of the stored form, so that their names may change."""
    progress = {
        "step": state.step,
        "universum_seen": state.universum_seen,
        "optimizer": jax.tree.leaves(state.optimizer),
    }
    return {"variables": state.variables, "progress": progress}


def _checksums(tree: Any) -> list[Any]:
    """Orbax does not notice a changed byte in an array. Every array here has 32-bit elements."""
    return [leaf.view(np.uint32).sum(dtype=np.uint32) for leaf in jax.tree.leaves(tree)]


@jax.jit
def _inspect(items: dict[str, Any]) -> tuple[jax.Array, dict[str, jax.Array]]:
    finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(items)]).all()
    return finite, {name: jnp.stack(_checksums(item)) for name, item in items.items()}


@functools.cache
def _ignore_stragglers() -> None:
    """Orbax raises the first array's failure. Its threads and TensorStore's go on reporting the others' after that."""
    logging.getLogger("absl").addFilter(lambda record: "_SignalingThread" not in str(record.msg))
    logging.getLogger("asyncio").addFilter(lambda record: "RESOURCE_EXHAUSTED" not in str(record.exc_info))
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


def _restore(folder: Path, shapes: dict[str, Any], mesh: Mesh) -> tuple[int, dict[str, Any]]:
    """The newest checkpoint that is intact."""
    sharding = NamedSharding(mesh, PartitionSpec())
    targets = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), shapes)
    wanted = {name: ocp.args.StandardRestore(target) for name, target in targets.items()}
    steps = saved_steps(folder)
    for step in steps:
        path = folder.resolve() / CHECKPOINTS / str(step)
        try:
            with _silenced(), ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as reader:
                found = reader.restore(path, args=ocp.args.Composite(checksums=ocp.args.JsonRestore(), **wanted))
            if all(
                _checksums(jax.device_get(meshes.local(found[name]))) == found["checksums"][name] for name in shapes
            ):
                return step, {name: found[name] for name in shapes}
            why = "its checksums differ"
        except Exception as error:  # Orbax and TensorStore raise many kinds, plain Exception among them.
            if isinstance(error, MemoryError | PermissionError | jax.errors.JaxRuntimeError):
                raise
            why = type(error).__name__
        if step != steps[-1]:
            console.say(f"The checkpoint of step {step} is damaged ({why}); going back to the one before.")
    if steps:
        raise InputError(
            f"Every checkpoint in {folder} is damaged ({why}); restore the folder from a copy, or train anew."
        )
    raise InputError(f"{folder} has no checkpoint yet; let the run train until it saves one.")


def restore_variables(folder: Path, shapes: Any, mesh: Mesh) -> tuple[int, Any]:
    step, items = _restore(folder, {"variables": shapes}, mesh)
    return step, items["variables"]


def resume(folder: Path, shapes: State, mesh: Mesh) -> State | None:
    """The state to go on from, or None for a new run. Damaged checkpoints that are newer are deleted."""
    if not saved_steps(folder):
        return None
    step, items = _restore(folder, _items(shapes), mesh)
    meshes.gather(step)  # No host is still reading.
    for damaged in saved_steps(folder) if meshes.is_leader() else ():
        if damaged > step:
            shutil.rmtree(folder / CHECKPOINTS / str(damaged))
    progress = items["progress"]
    optimizer = jax.tree.unflatten(jax.tree.structure(shapes.optimizer), progress["optimizer"])
    return State(progress["step"], progress["universum_seen"], items["variables"], optimizer)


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

    def save(self, step: int, state: State) -> bool:
        """False, and nothing is saved, if the state is not finite."""
        items = _items(state)
        finite, checksums = jax.device_get(meshes.local(_inspect(items)))
        if finite:
            arrays = {name: ocp.args.StandardSave(item) for name, item in items.items()}
            sums = ocp.args.JsonSave({name: values.tolist() for name, values in checksums.items()})
            self._explained(
                lambda: self._manager.save(step, args=ocp.args.Composite(checksums=sums, **arrays), force=True)
            )
        return bool(finite)

    def latest(self) -> int | None:
        return self._manager.latest_step()
