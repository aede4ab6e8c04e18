"""upr predict --workdir=DIR SOURCE... [--output=FILE.csv|FILE.jsonl]

Classifies files, folders and arrays: one row for every image, unreadable ones included.
"""

import dataclasses
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from absl import flags

from upr import commands, console, files
from upr.data import specs
from upr.errors import InputError

TAKES_SOURCES = True
COLUMNS = ("path", "label", "best_class", "confidence", "error", "score")
Row = dict[str, Any]


def define(values: flags.FlagValues) -> None:
    commands.define_run(values)
    commands.define_overwrite(values)
    flags.DEFINE_string("output", None, "a .csv or .jsonl file (default: a table on the terminal)", flag_values=values)


def _write(path: Path, rows: Iterable[Row]) -> None:
    if path.suffix.lower() == ".csv":
        files.dump_csv(path, COLUMNS, (row.values() for row in rows))
    else:
        with path.open("w") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)


def _cell(value: str | float | None) -> str:
    return f"{value:.3f}" if isinstance(value, float) else console.printable(value or "")


def run(values: flags.FlagValues, *inputs: str) -> None:
    folder = commands.run_folder(values)
    if not inputs:
        raise InputError("There is nothing to classify; give files, folders or arrays after the flags.")
    if len(inputs) == 1:  # Among several, a missing one gets a row.
        specs.check(*inputs)
    output = commands.output(values, ".csv", ".jsonl")
    import upr

    classifier = upr.load(folder, trust_code=values.trust_code)
    if output:
        classifier.trained.guard(output, "list of predictions", overwrite=values.overwrite, inputs=inputs)
    read, first_error = False, ""
    if not classifier.threshold:
        console.say("This model has no threshold, so it never says none_of_the_above; `upr calibrate` sets one.")

    def rows() -> Iterator[Row]:
        nonlocal read, first_error
        for prediction in classifier.stream(inputs):
            read = read or not prediction.error
            first_error = first_error or f"{prediction.path}: {prediction.error}"
            yield dataclasses.asdict(prediction)

    if output:
        with files.replacing(output) as temporary:
            _write(temporary, rows())
            if not read and output.exists():  # Earlier results are worth more than a list of errors.
                raise InputError(f"No input could be read, so {output} is unchanged. {first_error}")
    else:
        print(console.table([map(_cell, row.values()) for row in rows()], COLUMNS))
    if not read:
        raise InputError(f"No input could be read. {first_error}")
