"""upr prepare --data=SOURCE --output=DIR [--config=NAME] [--size=PIXELS] [--max_aspect=RATIO]

Decodes and shrinks a source once, into a folder that is itself a source. Run it again to finish an interrupted one.
"""

import dataclasses
from pathlib import Path

from absl import flags

from upr import commands, config, files
from upr.data import specs
from upr.errors import InputError


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("data", None, "the source to prepare", flag_values=values)
    flags.DEFINE_string("output", None, "a new folder for the prepared set", flag_values=values)
    flags.DEFINE_string(
        "config", "imagenet", "the config whose data.size and data.max_aspect to use", flag_values=values
    )
    flags.DEFINE_integer("size", None, "the short side, in place of the config's", 1, 4096, flag_values=values)
    flags.DEFINE_float(
        "max_aspect", None, "the longest shape kept, in place of the config's", 1, 15, flag_values=values
    )


def run(values: flags.FlagValues) -> None:
    spec, folder = commands.required(values, "data"), files.local_path(commands.required(values, "output"))
    data = config.load_config(values.config).data
    if Path(spec).resolve() in folder.resolve().parents:
        raise InputError(f"{folder} is inside {spec}, where it would be taken for pictures; give a folder elsewhere.")
    specs.check(spec)
    from upr.data import datasets, opening, prepared

    source = opening.open_source(spec)
    if source.splits:
        raise InputError(f"{spec} holds the splits {', '.join(source.splits)}; prepare each, with ::split=.")
    data = dataclasses.replace(data, size=values.size or data.size, max_aspect=values.max_aspect or data.max_aspect)
    frame = datasets.frame_of(dataclasses.replace(data, white=data.white or datasets.measure_white([source])))
    result = prepared.prepare(source, frame, folder)
    print(f"{folder} holds {len(result):,} images with a short side of {frame.side} pixels.")
