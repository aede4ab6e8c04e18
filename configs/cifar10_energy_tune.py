"""The same fine-tuning with the energy-margin loss, at the margins of Liu et al. (2020) for CIFAR-10."""

from upr.config import Config, load_config


def get_config() -> Config:
    changes = {"prescription.method": "energy_margin", "prescription.options": {"m_in": -23, "m_out": -5}}
    return load_config("cifar10_oe_tune", changes)
