"""Checks on the files that a command is to write, made before its work starts."""

import os
from collections.abc import Sequence
from pathlib import Path


def check_suffix(path: Path | None, suffixes: Sequence[str]) -> None:
    if path and path.suffix.lower() not in suffixes:
        raise ValueError(f"cannot write {path}: name a {' or '.join(suffixes)} file")


def check_outputs(outputs: Sequence[Path], inputs: Sequence[Path], force: bool) -> None:
    taken = set(map(os.path.realpath, inputs))
    for path in outputs:
        if os.path.realpath(path) in taken:
            raise ValueError(f"{path} is named twice: the inputs and the files to write must all differ")
        taken.add(os.path.realpath(path))
        if path.is_dir():
            raise ValueError(f"{path} is a folder: name a file")
        if path.exists() and not force:
            raise ValueError(f"{path} exists already: name another, or add --force")
        folder = next(each for each in path.absolute().parents if each.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise ValueError(f"cannot write {path}: {folder} is not a folder that can be written to")
