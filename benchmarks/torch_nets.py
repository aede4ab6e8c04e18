"""upr's networks in PyTorch, as a careful user would write them."""

from typing import Any

import torch
from torch import nn

# Channels, and P for a pool; then the hidden linear layers.
_TABLES = {
    "convnet21": ([*[256] * 3, "P", *[512] * 4, "P", *[1024] * 4, "P", *[1024] * 4, "P", *[2048] * 4, "P"], [2048]),
    "convnet17": ([layer for stage in range(5) for layer in (*[128 << stage] * 3, "P")], [4096]),
    "convnet9": ([1024, "P", *[1024] * 5, "P"], [2048, 2048]),
}


def _paper_net(name: str, width: float, outputs: int, side: int) -> nn.Module:
    table, hidden = _TABLES[name]
    layers: list[nn.Module] = []
    inputs, valid = 3, name == "convnet9"
    for index, entry in enumerate(table):
        if isinstance(entry, int):
            taps, channels = 5 if valid and index < 3 else 3, round(entry * width)
            layers += [nn.Conv2d(inputs, channels, taps, padding=0 if valid else 1), nn.ReLU(inplace=True)]
            inputs = channels
        else:
            layers.insert(len(layers) - 1, nn.MaxPool2d(2))  # Before the ReLU, as in upr.
    inputs *= (side // 32) ** 2
    layers.append(nn.Flatten())
    for index, units in enumerate(hidden):
        layers += [nn.Dropout()] * (index == len(hidden) - 1) + [nn.Linear(inputs, round(units * width)), nn.ReLU()]
        inputs = round(units * width)
    net = nn.Sequential(*layers, nn.Dropout(), nn.Linear(inputs, outputs))
    for layer in net:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)  # Smaller weights would fade into slow subnormal numbers.
    return net


class FastNet(nn.Module):
    def __init__(self, width: float, outputs: int) -> None:
        super().__init__()
        self.whiten = nn.Conv2d(3, 24, 2, bias=False).requires_grad_(False)
        layers: list[nn.Module] = [nn.GELU()]
        inputs = 24
        for channels in (round(full * width) for full in (64, 256, 256)):
            for pool in (True, False):
                conv, norm = (
                    nn.Conv2d(inputs, channels, 3, padding=1, bias=False),
                    nn.BatchNorm2d(channels, momentum=0.4),
                )
                nn.init.dirac_(conv.weight.data[:inputs])
                norm.weight.requires_grad_(False)
                layers += [conv, *[nn.MaxPool2d(2)] * pool, norm, nn.GELU()]
                inputs = channels
        self.body = nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten())
        self.head = nn.Linear(inputs, outputs, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.body(self.whiten(x)))


def _conv(inputs: int, outputs: int, taps: int, stride: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, taps, stride, taps // 2, bias=False)


class _Sum(nn.Module):
    def __init__(self, branch: list[nn.Module], shortcut: list[nn.Module]) -> None:
        super().__init__()
        self.branch, self.shortcut = nn.Sequential(*branch), nn.Sequential(*shortcut)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.branch(x) + self.shortcut(x)


def _pooled(layers: list[nn.Module], features: int, outputs: int) -> nn.Module:
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(features, outputs))


def _resnet18(width: float, outputs: int) -> nn.Module:
    inputs = round(64 * width)
    layers = [_conv(3, inputs, 3), nn.BatchNorm2d(inputs), nn.ReLU(inplace=True)]
    for index in range(8):
        channels = round((64 << index // 2) * width)
        stride = channels // inputs
        branch = [_conv(inputs, channels, 3, stride), nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]
        branch += [_conv(channels, channels, 3), nn.BatchNorm2d(channels)]
        shortcut = [_conv(inputs, channels, 1, stride), nn.BatchNorm2d(channels)] if stride > 1 else []
        layers += [_Sum(branch, shortcut), nn.ReLU(inplace=True)]
        inputs = channels
    return _pooled(layers, inputs, outputs)


def _wide_resnet(width: float, outputs: int) -> nn.Module:
    inputs = round(16 * width)
    layers = [_conv(3, inputs, 3)]
    for index in range(18):
        channels, stride = round((32 << index // 6) * width), 2 if index in (6, 12) else 1
        before: list[nn.Module] = [nn.BatchNorm2d(inputs), nn.ReLU(inplace=True)]
        branch = [_conv(inputs, channels, 3, stride), nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]
        branch += [nn.Dropout(0.3), _conv(channels, channels, 3)]
        if inputs == channels:
            layers.append(_Sum(before + branch, []))
        else:
            layers += [*before, _Sum(branch, [_conv(inputs, channels, 1, stride)])]
        inputs = channels
    return _pooled([*layers, nn.BatchNorm2d(inputs), nn.ReLU(inplace=True)], inputs, outputs)


def build(name: str, width: float, outputs: int, side: int) -> nn.Module:
    others: dict[str, Any] = {"fastnet": FastNet, "resnet18_cifar": _resnet18, "wrn40_2": _wide_resnet}
    net = others[name](width, outputs) if name in others else _paper_net(name, width, outputs, side)
    return net.to(memory_format=torch.channels_last)


def backbone(net: Any) -> nn.Module:
    """Without the last layer."""
    return nn.Sequential(net.whiten, net.body) if isinstance(net, FastNet) else net[:-1]


def device() -> str:
    """On a GPU, float32 means TF32, as it does in JAX."""
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    return "cuda" if torch.cuda.is_available() else "cpu"
