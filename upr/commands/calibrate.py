"""upr calibrate --workdir=DIR --data=SOURCE [--keep=0.95] [--score=NAME]

Sets the threshold for saying none of the above, and stores it with the run.
"""

from absl import flags

from upr import commands
from upr.data import specs


def define(values: flags.FlagValues) -> None:
    commands.define_run(values)
    flags.DEFINE_string("data", None, "images of the known classes that the run never trained on", flag_values=values)
    flags.DEFINE_float("keep", 0.95, "the share of known images to keep", flag_values=values)
    flags.DEFINE_string("score", None, "the score to use from now on, such as knn or method", flag_values=values)


def run(values: flags.FlagValues) -> None:
    folder, data = commands.run_folder(values), commands.required(values, "data")
    specs.check(data)
    import upr

    threshold = upr.load(folder, trust_code=values.trust_code).calibrate(data, keep=values.keep, score=values.score)
    print(
        f"The threshold is {threshold.value:.4g} on the {threshold.score} score, from {threshold.images:,} images. "
        f"On average it keeps {100 * threshold.keep:g}% or more of known images like them."
    )
