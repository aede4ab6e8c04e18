"""upr audit --config=NAME [--workdir=DIR] [--config.FIELD=VALUE]...

Checks a config's pool, and writes DIR/audit.json and DIR/audit.html. docs/pools.md explains them.
"""

import dataclasses

from absl import flags

from upr import commands, console
from upr.data import specs


def define(values: flags.FlagValues) -> None:
    commands.define_config(values)
    commands.define_overwrite(values)


def run(values: flags.FlagValues) -> None:
    config, folder = commands.config_from(values)
    specs.check_fields(dataclasses.replace(config.data, unknown=""), with_pool=True, note=config.note)
    from upr.audit import report

    print(console.printable(report.audit_pool(config, folder, overwrite=values.overwrite)["verdict"]))
    console.say(f"See the suspects in {folder / report.PAGE}, and the figures in {folder / report.REPORT}.")
