"""upr report SWEEP_FOLDER_OR_CSV... [--output=DIR]

Writes a sweep's tables as Markdown, CSV and LaTeX, its curves, and runs.csv, from which all can be rebuilt.
"""

from absl import flags

from upr import commands, console
from upr.data import specs
from upr.errors import InputError

TAKES_SOURCES = True


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_multi_string("workdir", [], "a sweep's folder, like those given without a flag", flag_values=values)
    commands.define_overwrite(values)
    flags.DEFINE_string("output", None, "the folder to write (default: DIR/report, or report)", flag_values=values)


def run(values: flags.FlagValues, *given: str) -> None:
    sources = [specs.existing(source) for source in (*values.workdir, *given)]
    if not sources:
        raise InputError("There is nothing to report on; give a sweep's folder, or a runs.csv.")
    output = values.output or (sources[0] / "report" if len(sources) == 1 and sources[0].is_dir() else "report")
    from upr.studies import report

    print(*report.report(sources, output, overwrite=values.overwrite), sep="\n", end="")
    console.say(f"The tables and curves are in {output}.")
