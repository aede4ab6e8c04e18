"""upr predict --workdir=DIR SOURCE... [--output=FILE.csv|FILE.jsonl|FILE.html] [--sort_into=DIR]

Classifies files, folders and arrays: one row for every image, unreadable ones included.
"""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import flags

from upr import commands, console, files
from upr.data import specs
from upr.errors import InputError

TAKES_SOURCES = True
COLUMNS = ("path", "label", "best_class", "confidence", "error", "score")


def define(values: flags.FlagValues) -> None:
    commands.define_run(values)
    commands.define_overwrite(values)
    flags.DEFINE_string("output", None, "a .csv, .jsonl or .html file (default: a table here)", flag_values=values)
    flags.DEFINE_string("sort_into", None, "a new folder, to get copies in a folder for each label", flag_values=values)
    flags.DEFINE_boolean("link", False, "with --sort_into, make symbolic links and not copies", flag_values=values)


def _write_rows(path: Path, predictions: Sequence[Any]) -> None:
    if path.suffix.lower() == ".csv":
        files.write_csv(path, COLUMNS, (vars(each).values() for each in predictions))
    else:
        files.write_text(path, "".join(json.dumps(vars(each)) + "\n" for each in predictions))


def _cell(value: str | float | None) -> str:
    return f"{value:.3f}" if isinstance(value, float) else console.printable(value or "")


def run(values: flags.FlagValues, *inputs: str) -> None:
    folder = commands.run_folder(values)
    if not inputs:
        raise InputError("There is nothing to classify; give files, folders or arrays after the flags.")
    if len(inputs) == 1:  # Among several, a missing one gets a row.
        specs.check(*inputs)
    output = commands.output(values, ".csv", ".jsonl", ".html")
    sorted_folder = values.sort_into and files.local_path(values.sort_into)
    if sorted_folder and sorted_folder.exists() and any(sorted_folder.iterdir()) and not values.overwrite:
        raise InputError(f"{sorted_folder} is not empty; give a new folder, or add --overwrite to add to this one.")
    import upr
    from upr.inference import gallery

    classifier = upr.load(folder, trust_code=values.trust_code)
    is_page = bool(output and output.suffix.lower() == ".html")
    if output:
        kind = "gallery" if is_page else "list of predictions"
        classifier.trained.guard(output, kind, overwrite=values.overwrite, inputs=inputs)
    if not classifier.threshold:
        console.say("This model has no threshold, so it never says none_of_the_above; `upr calibrate` sets one.")
    frame = classifier.trained.forward.predictor.frame
    rows = list(classifier.locate(inputs))
    predictions = [row if isinstance(row, upr.Prediction) else row.prediction for row in rows]
    read = [row for row in rows if not isinstance(row, upr.Prediction)]

    if not output and not sorted_folder:
        print(console.table([map(_cell, dataclasses.astuple(each)) for each in predictions], COLUMNS))
    elif output and (read or not output.exists()):  # Earlier results are worth more than a list of errors.
        if is_page:
            files.write_text(output, gallery.page(read, [each for each in predictions if each.error], frame))
        else:
            _write_rows(output, predictions)
    if not read:
        raise InputError(f"No input could be read. {predictions[0].path}: {predictions[0].error}")
    if sorted_folder:
        gallery.sort_into(sorted_folder, read, frame, link=values.link)
        for unread in (each for each in predictions if each.error):
            console.say(f"Left out {unread.path}: {unread.error}.")
        console.say(f"{len(read):,} pictures are sorted into {sorted_folder}.")
