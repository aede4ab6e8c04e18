"""upr inspect SOURCE [--config=NAME] [--output=FILE.html]

Shows how a source is read: its classes, columns and skipped files, and some pictures as the network will see them.
"""

from pathlib import Path

from absl import flags

from upr import commands, config, console, files, outputs
from upr.data import specs
from upr.errors import InputError

TAKES_SOURCES = True


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("config", "photos", "the config whose data.size and data.fit to use", flag_values=values)
    flags.DEFINE_string("output", "inspect.html", "the contact sheet", flag_values=values)
    commands.define_overwrite(values)
    commands.define_overrides(values)


def run(values: flags.FlagValues, *given: str) -> None:
    if len(given) != 1:
        raise InputError("Give one source to inspect, such as a folder or a list.")
    specs.check(*given)
    output = commands.output(values, ".html") or Path("inspect.html")
    outputs.guard(output, "contact sheet", overwrite=values.overwrite)
    data = config.load_config(values.config, commands.overrides_from(values) | {"data.train": given[0]}).data
    from upr.data import inspection

    lines, page = inspection.inspect(data)
    print(*map(console.printable, lines), sep="\n")
    files.write_text(output, page)
    console.say(f"The contact sheet is in {output}.")
