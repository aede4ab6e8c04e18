"""Universum prescription: image classifiers that can say "none of the above"."""

import importlib
from typing import TYPE_CHECKING, Any

from upr.config import Config, load_config
from upr.errors import InputError

if TYPE_CHECKING:
    from upr import augment, composer, losses, objectives, optim, scores, theory
    from upr.audit.report import audit_pool
    from upr.experiment import train
    from upr.inference.classifier import Classifier, Prediction, load
    from upr.studies.grid import Sweep
    from upr.studies.report import report
    from upr.studies.sweep import run_sweep

__all__ = [
    "Classifier", "Config", "InputError", "Prediction", "Sweep", "audit_pool", "augment", "composer", "load",
    "load_config", "losses", "objectives", "optim", "report", "run_sweep", "scores", "theory", "train",
]  # fmt: skip

_HOMES = {
    "audit_pool": "audit.report",
    "train": "experiment",
    "Sweep": "studies.grid",
    "report": "studies.report",
    "run_sweep": "studies.sweep",
} | dict.fromkeys(("Classifier", "Prediction", "load"), "inference.classifier")


def __getattr__(name: str) -> Any:
    """JAX is imported on first use, so that the command starts quickly."""
    if name in _HOMES:
        return getattr(importlib.import_module(f"upr.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"upr.{name}")
    raise AttributeError(f"module 'upr' has no attribute {name!r}")
