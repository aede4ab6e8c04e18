"""Pretrained weights: finding a safetensors file, and filling a backbone's variables from it."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from upr.errors import InputError
from upr.pixels import Normalization

IMAGENET = Normalization((0.485 * 255, 0.456 * 255, 0.406 * 255), (0.229 * 255, 0.224 * 255, 0.225 * 255))
type Tensors = dict[str, np.ndarray]
_FILE = "model.safetensors"
_TORCH_NAMES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}


@dataclasses.dataclass(frozen=True)
class Pretrained:
    """A backbone's published weights.

    Attributes:
        hub_name: its repository on huggingface.co, which is read at the commit `revision`.
        unused: how the names of the tensors that a backbone has no use for begin or end.
        convert: given the variables' shapes, names the tensors after the backbone's layers.
    """

    hub_name: str
    revision: str
    normalization: Normalization = IMAGENET
    unused: tuple[str, ...] = ()
    convert: Callable[[Tensors, Any], Tensors] = lambda tensors, shapes: tensors

    def file(self, place: str) -> Path:
        """`place` is a file, a folder, another repository of the same publisher, or empty for this one."""
        path = Path(place).expanduser()
        if place and path.exists():
            return path / _FILE if path.is_dir() else path
        name = place or self.hub_name
        if name.partition("/")[0] != self.hub_name.partition("/")[0]:
            raise InputError(f"There is no file or folder {place}; set model.weights to a folder with {_FILE}.")
        import huggingface_hub

        revision = self.revision if name == self.hub_name else None
        try:
            found = huggingface_hub.try_to_load_from_cache(name, _FILE, revision=revision)
            if not isinstance(found, str):
                found = huggingface_hub.hf_hub_download(name, _FILE, revision=revision)
        except Exception as error:  # Each HTTP library has its own kinds.
            raise InputError(
                f"Cannot download {name} from huggingface.co ({type(error).__name__}); get its {_FILE} some other way "
                "and set --config.model.weights to that folder."
            ) from error
        return Path(found)

    def load(self, place: str, shapes: Any) -> Any:
        """Variables of the given shapes. The head starts at zero."""
        import safetensors

        path = self.file(place)
        try:
            with safetensors.safe_open(path, "numpy") as file:
                names = [n for n in file.keys() if not (n.startswith(self.unused) or n.endswith(self.unused))]  # noqa: SIM118
                tensors = self.convert({name: file.get_tensor(name) for name in names}, shapes)
        except (OSError, safetensors.SafetensorError) as error:
            raise InputError(f"{path} is not a safetensors file ({error}); download it again.") from error
        remedy = "give the weights of model.name at its model.width"

        def variable(keys: tuple[Any, ...], wanted: jax.ShapeDtypeStruct) -> np.ndarray:
            if keys[1] == "head":
                return np.zeros(wanted.shape, np.float32)
            name = ".".join([*keys[1:-1], _TORCH_NAMES.get(keys[-1], keys[-1])])
            value = tensors.pop(name, np.zeros(0))
            if keys[-1] == "kernel" and value.ndim > 1:  # PyTorch has [out, in, ...].
                value = np.moveaxis(value, (0, 1), (-1, -2))
            if value.shape != wanted.shape:
                raise InputError(f"{path} has no {name} that fits; {remedy}.")
            return np.ascontiguousarray(value, np.float32)

        variables = traverse_util.path_aware_map(variable, shapes)
        if tensors:
            raise InputError(f"{path} is of a larger network, with a {min(tensors)}; {remedy}.")
        return variables
