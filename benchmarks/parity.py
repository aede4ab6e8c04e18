"""From the same weights and batches, our steps beside those of the peers' own networks and training loops."""

import ast
import copy
import runpy
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
from flax import traverse_util

import upr
from upr import distributed, recipe, runtime
from upr.data import feeds
from upr.data.images import Frame
from upr.data.readers import arrays
from upr.training.trainer import Trainer

STEPS, BATCH = 3, 24
_NAMES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
Batches = list[tuple[torch.Tensor, torch.Tensor]]


def _as_torch(variables: Any) -> dict[str, torch.Tensor]:
    tensors = {}
    for (_, layer, leaf), value in traverse_util.flatten_dict(jax.device_get(variables)).items():
        name = f"{layer.replace('head', 'fc').replace('downsample', 'shortcut')}.{_NAMES.get(leaf, leaf)}"
        tensors[name] = torch.tensor(np.moveaxis(value, (-1, -2), (0, 1)) if leaf == "kernel" else value).contiguous()
    return tensors


def _run_part(path: Path, names: set[str], scope: dict[str, Any]) -> None:
    """Runs those definitions of a file that have these names. The rest would download data or need a GPU."""
    nodes = ast.parse(path.read_text()).body
    named = [(node, getattr(node, "name", None) or ast.unparse(node).partition(" = ")[0]) for node in nodes]
    exec(compile(ast.Module([node for node, name in named if name in names], []), path, "exec"), scope)


class _Loader(list):
    dataset = type("Dataset", (list,), {})([0])


def _script(path: Path, **arguments: Any) -> Callable[[Any, upr.Config, Batches, Batches], float]:
    def train(net: Any, config: upr.Config, labeled: Batches, pool: Batches) -> float:
        rate = config.train.learning_rate
        state = {"learning_rate": rate, "momentum": 0.9, "decay": 5e-4}
        args = types.SimpleNamespace(epochs=config.train.steps / STEPS, learning_rate=rate, **arguments)
        scope = {"torch": torch, "np": np, "F": torch.nn.functional, "net": net, "state": state, "args": args}
        scope |= {"train_loader_in": labeled, "train_loader_out": _Loader(pool)}
        _run_part(path, {"optimizer", "cosine_annealing", "scheduler", "train"}, scope)
        scope["train"]()  # type: ignore[operator]
        return state["train_loss"]

    return train


def _openood(folder: Path) -> Callable[[Any, upr.Config, Batches, Batches], float]:
    def train(net: Any, config: upr.Config, labeled: Batches, pool: Batches) -> float:
        of = types.SimpleNamespace
        scope: dict[str, Any] = {"torch": torch, "np": np, "nn": torch.nn, "F": torch.nn.functional}
        scope |= {"DataLoader": list, "Config": of, "tqdm": lambda steps, **_: steps}
        scope["comm"] = of(is_main_process=lambda: True, gather=lambda value: [value])
        for file, name in (
            ("lr_scheduler", "cosine_annealing"),
            ("base_trainer", "BaseTrainer"),
            ("oe_trainer", "OETrainer"),
        ):
            _run_part(folder / f"{file}.py", {name}, scope)
        rate, epochs = config.train.learning_rate, config.train.steps / STEPS
        optimizer = of(lr=rate, momentum=0.9, weight_decay=5e-4, num_epochs=epochs)
        kinds: Any = ([{"data": x, "label": y} for x, y in batches] for batches in (labeled, pool))
        loaders = (torch.utils.data.DataLoader(batches, batch_size=None) for batches in kinds)
        trainer = scope["OETrainer"](net, *loaders, of(optimizer=optimizer, trainer=of(lambda_oe=0.5)))
        return trainer.train_epoch(0)[1]["loss"]

    return train


def _compare(name: str, net: Any, train: Callable[[Any, upr.Config, Batches, Batches], float]) -> str:
    config = upr.load_config(name, {"train.batch_size": BATCH, "model.weights": "", "train.steps_per_call": 1})
    # Winograd's rounding would put more inputs of a ReLU on the other side of zero, which hides real differences.
    config.model.options = {"native": True}
    if config.model.name == "wrn40_2":
        config.model.options |= {"drop_rate": 0.0, "blocks": len(net.block1.layer)}
    config.train.learning_rate = 0.001  # At 0.1, rounding errors grow to the size of an update within these steps.
    images = np.random.default_rng(0).integers(0, 256, (400, 8, 8, 3), np.uint8).repeat(4, axis=1).repeat(4, axis=2)
    known, pool = (arrays.from_arrays("made", part, np.arange(200) % 10) for part in np.split(images, 2))
    data = feeds.TrainingSet.of(Frame(32), known, pool)
    built = recipe.build(config, 10, feeds.measure_normalization(known, data.frame))
    trainer = Trainer(built, data, distributed.make_mesh(jax.devices()[:1]))
    first = _as_torch(trainer.checkpoint()["variables"])
    net.load_state_dict(net.state_dict() | first)

    labeled, outliers, loss = [], [], 0.0
    for _ in range(STEPS):
        batch, _ = jax.device_get(jax.jit(trainer.composer.next_batch)(trainer.pools, trainer.state.position))
        x, y = torch.tensor(batch.inputs["main"]).permute(0, 3, 1, 2).contiguous(), torch.tensor(batch.labels).long()
        labeled.append((x[y < 10], y[y < 10]))
        outliers.append((x[y == 10], y[y == 10]))
        loss = 0.8 * loss + 0.2 * float(trainer.advance(1)["loss"])  # As all three peers report it.
    exact = copy.deepcopy(net).double()
    train(net, config, labeled, outliers)
    their_loss = train(exact, config, *([(x.double(), y) for x, y in kind] for kind in (labeled, outliers)))

    ours, single, double = (
        torch.cat([(after[key] - first[key]).ravel() for key, _ in net.named_parameters()])
        for after in (_as_torch(trainer.checkpoint()["variables"]), net.state_dict(), exact.state_dict())
    )
    our_error, their_error = (100 * float((update - double).norm() / double.norm()) for update in (ours, single))
    return (
        f"loss {loss:.5f}, the peer's {their_loss:.5f}. From the peer's {STEPS} updates in float64, "
        f"ours differ by {our_error:.2f}% and its own in float32 by {their_error:.2f}%"
    )


def run(flags: Any) -> None:
    if not flags.peers:
        print("Give --peers, a folder with clones of outlier-exposure, OpenOOD and energy_ood.")
        return
    runtime.configure()
    torch.Tensor.cuda = lambda self: self  # type: ignore[assignment,misc]
    exposure, openood, energy = (Path(flags.peers, name) for name in ("outlier-exposure", "OpenOOD", "energy_ood"))
    wide = runpy.run_path(str(exposure / "CIFAR/models/wrn.py"))["WideResNet"]
    resnet = runpy.run_path(str(openood / "openood/networks/resnet18_32x32.py"))["ResNet18_32x32"]
    cases = {
        # With 10 layers, rounding hides less.
        "cifar10_oe": (wide(10, 10, 2), _script(exposure / "CIFAR/oe_scratch.py")),
        "cifar10_oe_tune": (wide(40, 10, 2), _script(exposure / "CIFAR/oe_tune.py")),
        "cifar10_energy_tune": (
            wide(40, 10, 2),
            _script(energy / "CIFAR/train.py", score="energy", m_in=-23, m_out=-5),
        ),
        "cifar10_openood": (resnet(), _openood(openood / "openood/trainers")),
    }
    with jax.default_matmul_precision("highest"):
        for name in flags.cases or cases:
            print(f"- {name}: {_compare(name, *cases[name])}", flush=True)
