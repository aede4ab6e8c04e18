"""Whether it takes a pool of real images: label smoothing and a pool of noise, beside the dustbin."""

from upr.studies.grid import Sweep, load, methods


def get_sweep() -> Sweep:
    table = load("table3_small")
    return Sweep(
        config=table.config,
        settings=table.settings,
        columns={
            **methods("none", "dustbin"),
            "dustbin on noise": {"data.universum": "noise:50000"},
            "smoothing": {"prescription.method": "none", "train.label_smoothing": 0.2},
            "smoothing and dustbin": {"train.label_smoothing": 0.2},
        },
    )
