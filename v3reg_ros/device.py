"""Where the tensors live."""

import re

import torch


def choose_device(name: str) -> torch.device:
    """The device for "auto", "cpu", "cuda" or "cuda:N". "auto" is CUDA where there is one."""
    name = str(name).lower()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise ValueError(f"there is no device '{name}': choose auto, cpu, cuda or cuda:N")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        cause = f"{torch.cuda.device_count()} GPUs were found" if torch.version.cuda else "this PyTorch has no CUDA"
        raise ValueError(f"device {name} was asked for, but {cause}: choose auto or cpu")
    return device
