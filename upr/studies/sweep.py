"""Running a sweep: one run folder for each distinct config, and `sweep.json`, which says where each belongs."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from upr import console, errors, experiment, files, models, recipe, runtime
from upr.config import Config, override
from upr.errors import Busy, InputError
from upr.runs import folder as run_folder
from upr.studies import grid, records
from upr.studies.grid import Sweep


class Outcome(NamedTuple):
    """Folder names. `busy` runs are in the hands of another process."""

    finished: list[str]
    busy: list[str]
    failed: dict[str, str]


def _distinct(trials: list[grid.Trial]) -> dict[str, Config]:
    return {trial.folder: recipe.checked(trial.config) for trial in trials}


def cost(sweep: Sweep, overrides: grid.Overrides, stand_ins: Mapping[str, str]) -> tuple[int, float]:
    """The number of runs, and the FLOPs of their training. Needs no data."""
    jobs = _distinct(grid.trials(sweep, overrides, stand_ins)).values()
    by_network = {(repr(job.model), job.data.size): job for job in jobs}
    forward = {
        network: models.operations(recipe.backbone_of(job, recipe.architecture_of(job)), job.data.size)
        for network, job in by_network.items()
    }
    passes = (3 * job.train.steps * job.train.batch_size * forward[repr(job.model), job.data.size] for job in jobs)
    return len(jobs), sum(passes)


def run_sweep(
    sweep: Sweep | str | os.PathLike[str],
    workdir: str | os.PathLike[str],
    overrides: grid.Overrides | None = None,
    *,
    stand_ins: Mapping[str, str] | None = None,
    part: int = 0,
    parts: int = 1,
) -> Outcome:
    """Trains every `parts`-th run, from run `part` on. Several processes may work on one sweep at once."""
    runtime.configure()
    folder = files.local_path(workdir)
    name = folder.resolve().name if isinstance(sweep, Sweep) else Path(sweep).stem
    sweep = sweep if isinstance(sweep, Sweep) else grid.load(sweep)
    if not 0 <= part < parts:
        raise InputError(f"There is no part {part} of {parts}; parts are numbered from 0.")
    trials = grid.trials(sweep, overrides or {}, stand_ins or {})
    jobs = _distinct(trials)
    for place, config in jobs.items():  # A changed sweep is refused before its record is replaced.
        run_folder.find_resumable(folder / place, config)
    if (folder / run_folder.RUN).exists():
        raise InputError(f"{folder} holds a single run; give the sweep another --workdir.")
    with files.locked(folder, wait=True):
        records.write_index(folder, name, sweep.equal, trials)

    own = list(jobs)[part::parts]
    console.say(f"{len(own)} of the sweep's {len(jobs)} runs are this process's. {records.EQUAL[sweep.equal]}")
    outcome = Outcome([], [], {})
    for index, place in enumerate(own, 1):
        console.say(f"Run {index} of {len(own)}: {place}")
        try:
            # The note is the same for all runs.
            config = override(jobs[place], {"note": ""} if index > 1 else {})
            experiment.train(config, folder / place, needs_weights=False)
            outcome.finished.append(place)
        except Busy:
            outcome.busy.append(place)
        except Exception as error:
            outcome.failed[place] = errors.explained(error) or repr(error)
            console.say(f"{place} failed; going on. {outcome.failed[place]}")
    return outcome
