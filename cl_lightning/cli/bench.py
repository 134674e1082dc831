"""`cl-lightning bench`."""

import json
from collections.abc import Sequence

import torch

from cl_lightning.bench.compare import benchmark
from cl_lightning.bench.workload import SIZES
from cl_lightning.cli.parser import CommandParser
from cl_lightning.cli.printing import print_benchmark
from cl_lightning.config.files import BUNDLED, read_yaml
from cl_lightning.core.errors import UserError, check_range


def bench(arguments: Sequence[str]) -> None:
    """Time DualPrompt beside the usual way of running it. Nothing is downloaded."""
    parser = CommandParser("bench", bench)
    parser.add_argument("--json", action="store_true", help="Print all figures as JSON.")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="By default a GPU, if any.")
    parser.add_argument("--size", choices=SIZES, help="The workload. By default, the device's.")
    parser.add_argument("--repeats", type=int, default=3, help="Runs of each contender.")
    parser.add_argument(
        "--no_onednn", action="store_true", help="Multiply with the baseline's library on any CPU."
    )
    given = parser.parse_args(arguments)
    check_range("--repeats", given.repeats, at_least=1)
    if given.device == "cuda" and not torch.cuda.is_available():
        raise UserError("--device is cuda, but PyTorch finds no GPU.")
    device = torch.device(given.device or ("cuda" if torch.cuda.is_available() else "cpu"))
    size = given.size or ("gpu" if device.type == "cuda" else "cpu")
    fast = read_yaml(BUNDLED / "fast.yaml")["trainer"]
    figures = benchmark(device, size, given.repeats, fast, onednn=not given.no_onednn)
    if given.json:
        print(json.dumps(figures, indent=2))
    else:
        print_benchmark(figures)
