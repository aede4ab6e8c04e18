"""upr's networks in PyTorch, as a careful user would write them."""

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


def build(name: str, width: float, outputs: int, side: int) -> nn.Module:
    net = FastNet(width, outputs) if name == "fastnet" else _paper_net(name, width, outputs, side)
    return net.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def device() -> str:
    """On a GPU, float32 means TF32, as it does in JAX."""
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    return "cuda" if torch.cuda.is_available() else "cpu"
