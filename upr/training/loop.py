"""The training loop: when to log, evaluate, save and stop."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import tqdm

from upr import console
from upr import mesh as meshes
from upr.errors import Diverged, Stopped
from upr.training import checkpoints
from upr.training.log import Log, Record
from upr.training.step import Sums
from upr.training.trainer import Trainer


@contextlib.contextmanager
def _stop_requests() -> Iterator[list[int]]:
    """Collects SIGTERM and Ctrl-C, so that the loop can save first. A second Ctrl-C does not wait."""
    received: list[int] = []

    def handle(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)


def _train_until(trainer: Trainer, end: int, bar: tqdm.tqdm, stop: list[int]) -> Record:
    """Trains to step `end`, or until `stop` is not empty, and returns what there is to log."""
    first, sums, began = trainer.step, list[Sums](), time.perf_counter()
    timed_from = first
    while trainer.step < end and not (stop and sums):
        count = min(trainer.capacity, end - trainer.step)
        sums.append(trainer.advance(count))
        if first == trainer.resumed_from and len(sums) == 1 and trainer.step < end:  # This call also compiled.
            jax.block_until_ready(sums)
            timed_from, began = trainer.step, time.perf_counter()
            bar.unpause()
        # One call stays in flight: the device never idles, and the host is never far ahead of it.
        jax.block_until_ready(sums[-2:-1])
        bar.update(count)
    total = Sums(*(sum(map(float, field)) for field in zip(*jax.device_get(meshes.local(sums)), strict=True)))
    size = trainer.composer.batch_size
    return {
        "step": trainer.step,
        "loss": total.loss / ((trainer.step - first) * size),
        "batch_error": 100 * total.mistakes / max(total.labeled, 1),
        "universum_seen": trainer.universum_seen,
        "images_per_second": (trainer.step - timed_from) * size / (time.perf_counter() - began),
    }


def fit(trainer: Trainer, folder: Path, log: Log, *, title: str = "Training") -> None:
    """Trains to the last step. Raises `Stopped` after saving on a signal, and `Diverged` without saving."""
    train, data = trainer.run.config.train, trainer.data
    periods = [period for period in (train.log_every, train.checkpoint_every, train.evaluate_every) if period]
    name, watched = ("validation_error", data.validation) if data.validation else ("test_error", data.test)
    with (
        _stop_requests() as requests,
        checkpoints.Writer(folder) as writer,
        console.progress(initial=trainer.step, total=train.steps, desc=title, unit=" steps") as bar,
    ):
        while trainer.step < train.steps:
            end = min(train.steps, *((trainer.step // period + 1) * period for period in periods))
            # Several hosts must stop at the same step, so they act on a signal only where they log.
            record = _train_until(trainer, end, bar, requests if jax.process_count() == 1 else [])
            stop = int(meshes.gather(max(requests, default=0)).max())
            step, finite = trainer.step, math.isfinite(record["loss"])
            if finite and (stop or step == train.steps or step % train.checkpoint_every == 0):
                finite = writer.save(step, trainer.state)
            if not finite:
                kept = f"The checkpoint of step {writer.latest()} is kept" if writer.latest() else "Nothing was saved"
                raise Diverged(
                    f"The loss or the weights became non-finite by step {step}. {kept}; "
                    "try a lower train.learning_rate in a new folder."
                )
            if train.evaluate_every and step % train.evaluate_every == 0 and step < train.steps and not stop:
                record[name] = trainer.scorer.outputs(trainer.variables, watched).error(watched)
            log.write(record)
            bar.set_postfix_str(
                f"loss {record['loss']:.3f}, {record['images_per_second']:,.0f} images/s", refresh=False
            )
            if stop:
                raise Stopped(f"Stopped and saved at step {step}; run the same command to go on.", stop)
    if requests:  # It came while the last checkpoint was being written.
        raise Stopped(f"Stopped and saved at step {trainer.step}; run the same command to go on.", requests[0])
