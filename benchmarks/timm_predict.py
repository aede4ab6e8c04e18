"""python -m benchmarks.timm_predict FOLDER OUTPUT saves the features of class folders, by timm's DINOv2 in float32."""

import os
import sys

import numpy as np
import timm
import torch
from torchvision import datasets, transforms

from benchmarks import torch_nets


def main(folder: str, output: str) -> None:
    device = torch_nets.device()
    net = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=224).eval().to(device)
    settings = timm.data.resolve_model_data_config(net)
    resize = transforms.Resize((224, 224), transforms.InterpolationMode.BICUBIC)
    steps = [resize, transforms.ToTensor(), transforms.Normalize(settings["mean"], settings["std"])]
    images = datasets.ImageFolder(folder, transforms.Compose(steps))
    batches = torch.utils.data.DataLoader(images, 16, num_workers=os.cpu_count() or 1)
    with torch.inference_mode():
        np.save(output, torch.cat([net(batch.to(device)).cpu() for batch, _ in batches]).numpy())


if __name__ == "__main__":
    main(*sys.argv[1:])
