"""One `data` axis over all devices of all hosts."""

import contextlib
import io
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from upr.errors import InputError

AXIS = "data"


def join(coordinator: str, processes: int | None, process: int | None) -> None:
    """Joins a job of several hosts. With `auto`, JAX finds the job through Slurm, Open MPI or the TPU runtime."""
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow a SIGTERM, which upr handles itself.
    if coordinator == "auto":
        jax.distributed.initialize()
    elif processes is None or process is None or not 0 <= process < processes:
        raise InputError("--coordinator=HOST:PORT needs --processes=N and --process=I, with I from 0 to N - 1.")
    else:
        jax.distributed.initialize(
            coordinator, processes, process, cluster_detection_method="deactivate", coordinator_bind_address=coordinator
        )
    barrier()  # The first collective gives a late host only 30 s, so it must not wait for the data to load.


def is_leader() -> bool:
    """Whether this is the one host that writes logs and results."""
    return jax.process_index() == 0


def make_mesh(devices: Sequence[Any] | None = None) -> Mesh:
    """Devices are in host order, so that each host's slots of a batch are one run."""
    return Mesh(sorted(devices or jax.devices(), key=lambda device: (device.process_index, device.id)), (AXIS,))


def replicate(tree: Any, mesh: Mesh) -> Any:
    """Puts arrays that every host has on every device."""
    sharding = NamedSharding(mesh, PartitionSpec())
    return jax.tree.map(lambda x: jax.make_array_from_callback(np.shape(x), sharding, lambda _: x), tree)


def own_slots(mesh: Mesh, batch_size: int) -> slice:
    """The slots of a batch that this host's devices hold."""
    own = [index for index, device in enumerate(mesh.devices) if device.process_index == jax.process_index()]
    return slice(own[0] * batch_size // mesh.size, (own[-1] + 1) * batch_size // mesh.size)


def local(tree: Any) -> Any:
    """This host's copy of arrays that are replicated, or on the host already."""
    return jax.tree.map(lambda x: x.addressable_data(0) if isinstance(x, jax.Array) else x, tree)


def gather(tree: Any) -> Any:
    """Every host's small arrays, stacked on a new first axis. Hosts wait for each other here."""
    if jax.process_count() == 1:
        return jax.tree.map(lambda x: np.asarray(x)[None], tree)
    return multihost_utils.process_allgather(tree)


def barrier() -> None:
    gather(0)


def from_leader(arrays: dict[str, Any]) -> dict[str, Any]:
    """The first host's arrays and numbers, of any shapes. A shared file system may show the others an older state."""
    if jax.process_count() == 1:
        return arrays
    np.savez(file := io.BytesIO(), **arrays)
    content = np.frombuffer(file.getvalue(), np.uint8)
    length = int(multihost_utils.broadcast_one_to_all(len(content)))
    received = np.asarray(multihost_utils.broadcast_one_to_all(np.resize(content, length)), np.uint8)
    return {name: value if value.ndim else value.item() for name, value in np.load(io.BytesIO(received.data)).items()}


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """If the block raises on one host, it raises on all."""
    try:
        yield
    except Exception:
        gather(True)
        raise
    if (failed := gather(False)).any():
        raise InputError(f"Host {failed.argmax()} could not go on; its own message says why.")
