"""A loop in the style of Outlier Exposure (Hendrycks et al., 2019), on upr's small network. Prints its test error.

python -m benchmarks.outlier_exposure DATA.npz STEPS LEARNING_RATE
"""

import random
import sys

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.nn import functional

from benchmarks import torch_nets


class Augmented(torch.utils.data.Dataset):
    """Pad by four, crop and flip, one image at a time in Pillow."""

    def __init__(self, images: np.ndarray, labels: np.ndarray) -> None:
        self.images, self.labels = images, labels

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        x, y = random.randint(0, 8), random.randint(0, 8)
        image = ImageOps.expand(Image.fromarray(self.images[index]), 4).crop((x, y, x + 32, y + 32))
        return np.array(ImageOps.mirror(image) if random.random() < 0.5 else image), int(self.labels[index])


def main(path: str, steps: int, rate: float) -> None:
    torch.manual_seed(0)
    data, device = dict(np.load(path)), torch_nets.device()
    mean, deviation = (torch.tensor(data[name], dtype=torch.float32, device=device) for name in ("mean", "deviation"))

    def normalised(images: torch.Tensor) -> torch.Tensor:
        return ((images.to(device) - mean) / deviation).permute(0, 3, 1, 2)

    def batches(images: np.ndarray, labels: np.ndarray, size: int) -> torch.utils.data.DataLoader:
        dataset = Augmented(images, labels)
        sampler = torch.utils.data.RandomSampler(dataset, num_samples=steps * size)
        return torch.utils.data.DataLoader(dataset, size, sampler=sampler, num_workers=1)

    net = torch_nets.build("fastnet", 0.5, int(data["train_labels"].max()) + 1, 32).to(device)
    net.get_parameter("whiten.weight").copy_(torch.tensor(data["whitening"]).permute(3, 2, 0, 1))
    trained = [parameter for parameter in net.parameters() if parameter.requires_grad]
    optimizer = torch.optim.SGD(trained, rate, momentum=0.9, nesterov=True, weight_decay=5e-4, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    pool = batches(data["universum"], np.zeros(len(data["universum"])), 256)
    for (known, labels), (outliers, _) in zip(batches(data["train"], data["train_labels"], 128), pool, strict=True):
        logits = net(normalised(torch.cat([known, outliers])))
        loss = functional.cross_entropy(logits[:128], labels.to(device)) - 0.5 * logits[128:].log_softmax(-1).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()

    net.eval()
    with torch.inference_mode():
        guesses = torch.cat([net(normalised(part)).argmax(-1) for part in torch.tensor(data["test"]).split(128)])
    print(100 * np.mean(guesses.cpu().numpy() != data["test_labels"]))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))
