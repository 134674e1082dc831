"""Hashing and comparing tensors, and reading them from files without running code."""

import hashlib
import pickle
import re
import zipfile
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cl_lightning.core.errors import UserError, first_line


def hash_tensors(tensors: Mapping[str, Tensor]) -> str:
    """Return a SHA-256 of the names, shapes and bytes."""
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tuple(tensor.shape)}".encode())
        if tensor.numel():
            values = tensor.detach().cpu().contiguous().view(-1)
            digest.update(values.view(torch.uint8).numpy().data)
    return digest.hexdigest()


def constant(values: Iterable[float], device: torch.device) -> Tensor:
    """Return a tensor that must not be changed. Copying it to a GPU anew would stall each step."""
    if torch.compiler.is_compiling():
        return torch.tensor(tuple(values), device=device)
    return _constant(device, *values)


@lru_cache(maxsize=32, typed=True)
@torch.inference_mode(False)
def _constant(device: torch.device, *values: float) -> Tensor:
    return torch.tensor(values, device=device)


def coloured_images(count: int, size: int) -> Tensor:
    """Return fixed images [count, 3, size, size], on which forms of a model can be compared."""
    generator = torch.Generator().manual_seed(0)
    colours = torch.rand(count, 3, 1, 1, generator=generator)
    return 0.9 * colours + 0.1 * torch.rand(count, 3, size, size, generator=generator)


def read_torch_file(path: Path) -> Any:
    """Read a file from `torch.save` that holds only tensors and plain values."""
    try:
        # torch does not verify the archive's checksums, so it would load flipped bits.
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                damaged = archive.testzip()
                if damaged:
                    raise zipfile.BadZipFile(f"wrong checksum in {damaged}")
        return torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        if error.filename is None:
            raise _damaged(path, error) from error
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except pickle.UnpicklingError as error:
        found = re.search(r"GLOBAL (\S+)", str(error))
        if not found:
            raise _damaged(path, "no tensors in it") from error
        raise UserError(
            f"{path} holds pickled objects ({found[1]}), which could run code, so it was not "
            "loaded. Only tensors and plain values are read."
        ) from error
    except Exception as error:  # Damage shows as nearly any type, depending on where it lies.
        raise _damaged(path, error) from error


def _damaged(path: Path, cause: Exception | str) -> UserError:
    reason = cause if isinstance(cause, str) else first_line(cause).split(". ")[0]
    return UserError(f"{path} is truncated, damaged or not a PyTorch file ({reason}).")


def uniform(bound: float, *shape: int) -> Tensor:
    """Draw from U(±bound). A bound of 1 / √inputs is how `nn.Linear` starts."""
    return torch.empty(shape).uniform_(-bound, bound)
