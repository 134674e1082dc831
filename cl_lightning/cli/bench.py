"""`cl-lightning bench`."""

import json

import torch

from cl_lightning.bench.compare import benchmark
from cl_lightning.cli.parser import Given
from cl_lightning.cli.printing import print_benchmark
from cl_lightning.config.files import BUNDLED, read_yaml
from cl_lightning.core.errors import UserError, check_range


def bench(given: Given) -> None:
    check_range("--repeats", given["repeats"], at_least=1)
    if given["device"] == "cuda" and not torch.cuda.is_available():
        raise UserError("--device is cuda, but PyTorch finds no GPU.")
    device = torch.device(given["device"] or ("cuda" if torch.cuda.is_available() else "cpu"))
    size = given["size"] or ("gpu" if device.type == "cuda" else "cpu")
    fast, onednn = read_yaml(BUNDLED / "fast.yaml")["trainer"], not given["no_onednn"]
    figures = benchmark(device, size, given["repeats"], fast, onednn, given["only"])
    if given["json"]:
        print(json.dumps(figures, indent=2))
    else:
        print_benchmark(figures)
