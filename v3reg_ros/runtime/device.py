"""Where the tensors live."""

import ctypes
import platform
import re

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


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


def quickest_dtype(device: torch.device) -> torch.dtype:
    """16 bits where the device multiplies them natively. Emulated, they are slower than 32."""
    if device.type == "cuda":
        return torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def keep_freed_memory() -> None:
    """Have glibc reuse large freed blocks, for the whole process.

    By default it hands each back to the kernel, and faulting them in again takes a quarter of a registration.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
