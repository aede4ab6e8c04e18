"""The ranges within which the theorems hold."""

import math
import numbers

import numpy as np
from numpy.typing import ArrayLike

from upr.errors import InputError


def count(name: str, value: int, least: int = 1) -> int:
    if not isinstance(value, numbers.Integral) or value < least:
        raise InputError(f"{name} is {value!r}; give a whole number of {least} or more.")
    return int(value)


def non_negative(**values: float) -> None:
    for name, value in values.items():
        if not 0 <= value < math.inf:
            raise InputError(f"{name} is {value}; give a finite number of 0 or more.")


def positive(**values: float) -> None:
    for name, value in values.items():
        if not 0 < value < math.inf:
            raise InputError(f"{name} is {value}; give a finite number above 0.")


def share(p: float) -> None:
    if not 0 <= p < 1:
        raise InputError(f"p is {p}; give a value in [0, 1).")


def confidence(delta: float) -> None:
    if not 0 < delta < 1:
        raise InputError(f"delta is {delta}; give a probability of failure between 0 and 1, such as 0.05.")


def array(name: str, value: ArrayLike, *axes: str) -> np.ndarray:
    """A finite, non-empty float64 array with the named axes."""
    result = np.asarray(value, np.float64)
    if result.ndim != len(axes) or not result.size:
        raise InputError(f"{name} has shape {result.shape}; give a non-empty array [{', '.join(axes)}].")
    if not np.isfinite(result).all():
        raise InputError(f"{name} holds NaN or infinity; give finite numbers.")
    return result
