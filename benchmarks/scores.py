"""Every score of 10,000 images beside pytorch-ood: the time, and the largest difference on the same features."""

import time
from typing import Any

import numpy as np

from benchmarks import harness
from benchmarks.sides import Case, Upr
from upr import heap

CASES = [Case("fastnet", 1), Case("wrn40_2", 1), Case("resnet18_cifar", 1)]
IMAGES, FITTED_ON, BATCH = 10_000, 50_000, 128


def features(count: int, width: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Like a trained network's, with their labels: ten clusters, after a ReLU."""
    labels, means = np.arange(count) % 10, np.random.RandomState(0).randn(10, width)
    return np.maximum(means[labels] + np.random.RandomState(seed).randn(count, width), 0).astype(np.float32), labels


class Detectors:
    """pytorch-ood's, with its default settings, on features."""

    def __init__(self, kernel: np.ndarray, bias: np.ndarray, train: np.ndarray, labels: np.ndarray) -> None:
        import torch
        from pytorch_ood import detector

        weights, offsets, z, y = map(torch.tensor, (kernel.T, bias, train, labels))
        self.head = lambda x: x.flatten(1) @ weights.T + offsets
        self.of_logits = {
            "max_probability": detector.MaxSoftmax(None),
            "energy": detector.EnergyBased(None),
            "max_logit": detector.MaxLogit(None),
            "gen": detector.GEN(None),
        }
        self.of_maps = {
            "ash": detector.ASH(None, self.head),
            "react": detector.ReAct(None, self.head).fit_feature_maps(z, y),
        }
        self.of_features = {
            "knn": detector.KNN(None).fit_features(z, y),
            "mahalanobis": detector.Mahalanobis(None).fit_features(z, y),
            "vim": detector.ViM(None, z.shape[1] // 2, weights, offsets).fit_features(z, y),
        }

    def __call__(self, z: Any) -> dict[str, np.ndarray]:
        """With the sign turned, so that higher means known."""
        found = {name: each.predict_logits(self.head(z)) for name, each in self.of_logits.items()}
        found |= {name: each.predict_feature_maps(z[:, :, None, None]) for name, each in self.of_maps.items()}
        found |= {name: each.predict_features(z) for name, each in self.of_features.items()}
        return {name: -values.numpy() for name, values in found.items()}


class Ours(Upr):
    def fit(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the head's kernel and bias."""
        from upr.inference import scoring
        from upr.scores import SHIPPED

        self.forward = forward = self.trainer.forward()
        width = forward.variables["params"]["head"]["kernel"].shape[0]
        train, labels = features(FITTED_ON, width, 1)
        self.scores = scoring.fitted_to(scoring.named(SHIPPED), forward, self._output(train), labels)
        head = np.asarray(self._output(np.eye(width + 1, width, dtype=np.float32)).logits)
        return head[:-1] - head[-1], head[-1]

    def _output(self, given: np.ndarray) -> Any:
        return self.forward.predictor.head_output(self.forward.variables, given)

    def of_features(self, given: np.ndarray) -> dict[str, np.ndarray]:
        probabilities, found = self.forward.scored(self._output(given), self.scores)
        return found | {"max_probability": probabilities.max(axis=-1)}

    def seconds(self, count: int) -> float:
        source = self.trainer.data.labeled.select(np.arange(count) % len(self.trainer.data.labeled))
        return harness.timed(lambda: self.forward.predictions(source, self.scores))


class Theirs:
    """As an expert would use it: one pass of a channels-last network, and all detectors on its features."""

    def __init__(self, case: Case, kernel: np.ndarray, bias: np.ndarray) -> None:
        heap.keep_freed_memory()
        from benchmarks import torch_nets

        self.net = torch_nets.backbone(torch_nets.build(case.name, case.width, case.classes, case.side)).eval()
        self.detectors = Detectors(kernel, bias, *features(FITTED_ON, len(kernel), 1))

    def of_features(self, given: np.ndarray) -> dict[str, np.ndarray]:
        import torch

        return self.detectors(torch.tensor(given))

    def seconds(self, count: int) -> tuple[float, float]:
        """Of the network, and of the detectors."""
        import torch

        images = torch.randint(256, (count, 32, 32, 3), dtype=torch.uint8)
        with torch.inference_mode():
            began = time.perf_counter()
            z = torch.cat([self.net(((part - 120.0) / 60).permute(0, 3, 1, 2)) for part in images.split(BATCH)])
            return time.perf_counter() - began, harness.timed(lambda: self.detectors(z))


def run(flags: Any) -> None:
    rows = []
    for case in (case for case in CASES if not flags.cases or str(case) in flags.cases):
        with harness.Worker(Ours, case, {"prescription.method": "none"}) as ours:
            kernel, bias = ours.call("fit")
            with harness.Worker(Theirs, case, kernel, bias) as theirs:
                given, _ = features(BATCH, len(kernel), 2)
                found, expected = (side.call("of_features", given) for side in (ours, theirs))
                difference = max(np.abs(found[name] - value).max() / value.std() for name, value in expected.items())
                for side in (ours, theirs):
                    side.call("seconds", BATCH)
                turns = [(ours.call("seconds", IMAGES), *theirs.call("seconds", IMAGES)) for _ in range(flags.rounds)]
        own, network, detectors = np.median(turns, axis=0)
        once, each = network + detectors, len(expected) * network + detectors
        rows.append([case, f"{own:.1f}", f"{once:.1f}", f"{once / own:.2f}", f"{each / own:.0f}", f"{difference:.0e}"])
    headers = ["network", "upr, s", "pytorch-ood, s", "ratio", "ratio if each detector runs the network"]
    harness.show([*headers, "largest difference, in deviations"], rows)
