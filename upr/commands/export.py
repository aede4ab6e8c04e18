"""upr export --workdir=DIR [--output=FILE.onnx|FILE.jax]

Writes the model as one file that runs without upr: weights, preprocessing, class names and threshold.
"""

import importlib.metadata

from absl import flags

from upr import commands, console


def define(values: flags.FlagValues) -> None:
    commands.define_run(values)
    commands.define_overwrite(values)
    flags.DEFINE_string("output", None, "an .onnx or .jax file (default: DIR/model.jax)", flag_values=values)


def run(values: flags.FlagValues) -> None:
    folder = commands.run_folder(values)
    path = commands.output(values) or folder / "model.jax"
    import upr

    classifier = upr.load(folder, trust_code=values.trust_code)
    classifier.export(path, overwrite=values.overwrite)
    if not classifier.threshold:
        console.say(
            "This model has no threshold, so its export never says none_of_the_above; `upr calibrate` sets one."
        )
    lifetime = f", for JAX {importlib.metadata.version('jax')} and its releases of the next six months"
    print(f"Wrote {path}{'' if path.suffix.lower() == '.onnx' else lifetime}.")
