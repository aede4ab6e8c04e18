"""python -m benchmarks.timm_predict FOLDER OUTPUT classifies class folders with timm's ResNet-50 and a DataLoader."""

import os
import sys

import timm
import torch
from torchvision import datasets

from benchmarks import torch_nets


def main(folder: str, output: str) -> None:
    device = torch_nets.device()
    net = timm.create_model("resnet50.a1_in1k", pretrained=True).eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    images = datasets.ImageFolder(folder, timm.data.create_transform(**timm.data.resolve_model_data_config(net)))
    with torch.inference_mode(), open(output, "w") as file:
        for batch, _ in torch.utils.data.DataLoader(images, 16, num_workers=os.cpu_count() or 1):
            best = net(batch.to(device, memory_format=torch.channels_last)).softmax(-1).max(-1)
            file.writelines(
                f"{label},{confidence}\n" for confidence, label in zip(*(x.tolist() for x in best), strict=True)
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
