"""One network's training step and inference, in upr and in PyTorch."""

import time
from typing import Any, NamedTuple

import numpy as np

import upr
from benchmarks import harness
from upr import heap

INFERENCE_BATCH = 64


class Case(NamedTuple):
    name: str
    width: float
    batch: int = 32
    side: int = 32
    classes: int = 10

    def __str__(self) -> str:
        return f"{self.name}@{self.width:g}"


class Upr:
    """The trainer's own step, composer and all, on random images."""

    def __init__(self, case: Case, overrides: dict[str, Any]) -> None:
        from upr import distributed, recipe, runtime

        runtime.configure()
        import jax

        from upr.data import feeds
        from upr.data.images import Frame
        from upr.data.readers import arrays
        from upr.training.trainer import Trainer

        shape = {
            "model.name": case.name,
            "model.width": case.width,
            "train.batch_size": case.batch,
            "data.size": case.side,
        }
        config = upr.load_config("cifar10_small" if case.name == "fastnet" else "cifar10", shape | overrides)
        config.train.learning_rate = 1e-5  # Random labels must not drive the weights to infinity.
        images = np.random.default_rng(0).integers(0, 256, (4000, case.side, case.side, 3), np.uint8)
        source = arrays.from_arrays("random", images, np.arange(len(images)) % case.classes)
        data = feeds.TrainingSet.of(Frame(case.side), source, source if config.prescription.probability else None)
        built = recipe.build(config, case.classes, feeds.measure_normalization(source, data.frame))
        self.trainer = Trainer(built, data, distributed.make_mesh(jax.devices()[:1]))

    def train(self, steps: int) -> float:
        return harness.timed(lambda: self.trainer.advance_to(self.trainer.step + steps))

    def infer(self, batches: int) -> float:
        trainer = self.trainer
        source = trainer.data.labeled.select(np.arange(batches * INFERENCE_BATCH) % len(trainer.data.labeled))
        forward = trainer.forward()
        return harness.timed(lambda: forward.predictions(source))

    def peak_gib(self) -> float:
        stats = self.trainer.mesh.devices[0].memory_stats()
        return stats["peak_bytes_in_use"] / 2**30 if stats else harness.peak_gib()


class Torch:
    """Channels-last with fused SGD, on a batch that is already augmented and on the device."""

    def __init__(self, case: Case, precision: str, compiled: bool, upr_heap: bool) -> None:
        if upr_heap:
            heap.keep_freed_memory()
        import torch

        from benchmarks import torch_nets

        self.device = torch_nets.device()
        net = torch_nets.build(case.name, case.width, case.classes + 1, case.side).to(self.device)
        self.optimizer = torch.optim.SGD(
            [p for p in net.parameters() if p.requires_grad], 1e-5, momentum=0.9, fused=True
        )
        self.net: Any = (
            torch.compile(net, mode="reduce-overhead" if self.device == "cuda" else None) if compiled else net
        )
        self.batch, self.images = (
            torch.randn(count, 3, case.side, case.side, device=self.device).contiguous(
                memory_format=torch.channels_last
            )
            for count in (case.batch, INFERENCE_BATCH)
        )
        self.labels = torch.randint(case.classes, (case.batch,), device=self.device)
        self.autocast = torch.autocast(self.device, torch.bfloat16, enabled=precision == "bfloat16")

    def train(self, steps: int) -> float:
        import torch

        self.net.train()
        began = time.perf_counter()
        for _ in range(steps):
            self.optimizer.zero_grad()
            with self.autocast:
                loss = torch.nn.functional.cross_entropy(self.net(self.batch), self.labels)
            loss.backward()
            self.optimizer.step()
        loss.item()
        return time.perf_counter() - began

    def infer(self, batches: int) -> float:
        import torch

        self.net.eval()
        with torch.inference_mode():
            return harness.timed(lambda: [self.net(self.images).softmax(-1).cpu() for _ in range(batches)])

    def peak_gib(self) -> float:
        import torch

        return torch.cuda.max_memory_allocated() / 2**30 if self.device == "cuda" else harness.peak_gib()


class Machine:
    """What the arithmetic of a case is, and how fast this machine can do arithmetic."""

    def operations(self, case: Case) -> tuple[int, int]:
        """Of a training step and of an inference batch, with every convolution done directly."""
        import torch
        from torch.utils.flop_counter import FlopCounterMode

        from benchmarks import torch_nets

        with torch.device("meta"):
            net = torch_nets.build(case.name, case.width, case.classes + 1, case.side)
            with FlopCounterMode(display=False) as training:
                net(torch.zeros(case.batch, 3, case.side, case.side)).sum().backward()
            with FlopCounterMode(display=False) as inference:
                net(torch.zeros(INFERENCE_BATCH, 3, case.side, case.side))
        return training.get_total_flops(), inference.get_total_flops()

    def precisions(self) -> list[str]:
        """Those that it has instructions for."""
        from upr import runtime

        runtime.configure()
        return [name for name in ("float32", "bfloat16") if np.dtype(runtime.dtype(name)).name == name]

    def rate(self, precision: str) -> float:
        """Operations a second in a large matrix product."""
        from upr import runtime

        runtime.configure()
        import jax
        import jax.numpy as jnp

        side = 2048 if runtime.on_cpu() else 8192
        x = jax.random.normal(jax.random.key(0), (side, side), precision)
        product = jax.jit(lambda x: jnp.matmul(x, x, preferred_element_type=jnp.float32))
        return 2 * side**3 / min(harness.timed(lambda: product(x).block_until_ready()) for _ in range(10))

    def describe(self) -> tuple[str, bool]:
        import jax
        import torch

        device = jax.devices()[0]
        if torch.cuda.is_available() != (device.platform == "gpu"):
            raise RuntimeError("JAX and PyTorch see different devices; install both for the GPU, or both for the CPU.")
        return f"{device.device_kind}, jax {jax.__version__}, torch {torch.__version__}", device.platform == "cpu"
