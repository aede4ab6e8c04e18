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

from upr import console, distributed
from upr.data.source import Source
from upr.errors import Diverged, Stopped
from upr.runs import checkpoints
from upr.training.log import Log, Record
from upr.training.step import Metrics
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
    first, calls = trainer.step, list[Metrics]()
    timed_from, began = first, time.perf_counter()
    while trainer.step < end and not (stop and calls):
        count = min(trainer.recipe.steps_per_call, end - trainer.step)
        calls.append(trainer.advance(count))
        if first == trainer.resumed_from and len(calls) == 1 and trainer.step < end:  # This call also compiled.
            jax.block_until_ready(calls)
            timed_from, began = trainer.step, time.perf_counter()
            bar.unpause()
        # One call stays in flight: the device never idles, and the host is never far ahead of it.
        jax.block_until_ready(calls[-2:-1])
        bar.update(count)
    sums = jax.device_get(distributed.local(calls))
    means = {name: sum(float(each[name]) for each in sums) / (trainer.step - first) for name in sums[0]}
    labeled, mistakes, size = means.pop("labeled"), means.pop("mistakes"), trainer.recipe.batch_size
    return {
        **means,
        "step": trainer.step,
        "batch_error": 100 * mistakes / labeled if labeled else 0.0,
        "universum_seen": trainer.universum_seen,
        "images_per_second": (trainer.step - timed_from) * size / (time.perf_counter() - began),
    }


def fit(trainer: Trainer, folder: Path, log: Log, *, watched: dict[str, Source], title: str = "Training") -> None:
    """Trains to the last step, and logs the errors on `watched` under its names.

    Raises `Stopped` after saving on a signal, and `Diverged` without saving.
    """
    recipe = trainer.recipe
    periods = [period for period in (recipe.log_every, recipe.checkpoint_every, recipe.evaluate_every) if period]
    with (
        _stop_requests() as requests,
        checkpoints.Writer(folder) as writer,
        console.progress(initial=trainer.step, total=recipe.steps, desc=title, unit=" steps") as bar,
    ):
        while trainer.step < recipe.steps:
            end = min(recipe.steps, *((trainer.step // period + 1) * period for period in periods))
            # Several hosts must stop at the same step, so they act on a signal only where they log.
            record = _train_until(trainer, end, bar, requests if jax.process_count() == 1 else [])
            stop = int(distributed.gather(max(requests, default=0)).max())
            step, finite = trainer.step, math.isfinite(record["loss"])
            if finite and (stop or step == recipe.steps or step % recipe.checkpoint_every == 0):
                finite = writer.save(step, trainer.checkpoint())
            if not finite:
                kept = f"The checkpoint of step {writer.latest()} is kept" if writer.latest() else "Nothing was saved"
                raise Diverged(
                    f"The loss or the weights became non-finite by step {step}. {kept}; "
                    "try a lower optimizer.lr_scale in a new folder."
                )
            if recipe.evaluate_every and step % recipe.evaluate_every == 0 and step < recipe.steps and not stop:
                record |= {name: trainer.forward().error(images) for name, images in watched.items()}
            log.write(record)
            bar.set_postfix_str(
                f"loss {record['loss']:.3f}, {record['images_per_second']:,.0f} images/s", refresh=False
            )
            if stop:
                raise Stopped(f"Stopped and saved at step {step}; run the same command to go on.", stop)
    if requests:  # It came while the last checkpoint was being written.
        raise Stopped(f"Stopped and saved at step {trainer.step}; run the same command to go on.", requests[0])
