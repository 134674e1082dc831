"""`cl-lightning bench`."""

import json
from collections.abc import Sequence
from typing import Annotated, Literal, get_args

from cl_lightning.cli.flags import Flag
from cl_lightning.core.errors import UserError
from cl_lightning.core.settings import Count

Part = Literal["step", "run", "forward", "study", "flagship"]
_PARTS = get_args(Part)


def bench(
    as_json: Annotated[bool, Flag("Print all results as JSON.", name="--json")] = False,
    device: Annotated[
        Literal["cpu", "cuda"] | None, Flag("By default a GPU, if any.", "{cpu,cuda}")
    ] = None,
    size: Annotated[
        Literal["cpu", "gpu", "tiny"] | None,
        Flag("The workload. By default, the device's.", "{cpu,gpu,tiny}"),
    ] = None,
    repeats: Annotated[Count, Flag("Runs of each case. The study runs once.", "N")] = 3,
    only: Annotated[
        Sequence[Part],
        Flag(f"Time only some of: {', '.join(_PARTS)}.", "PART", several_values=True),
    ] = _PARTS,
    no_onednn: Annotated[bool, Flag("Multiply with the baseline's library on any CPU.")] = False,
) -> None:
    """Time this package beside the usual way of doing the same work. Nothing is downloaded."""
    import torch

    from cl_lightning.bench.compare import benchmark
    from cl_lightning.cli.printing import print_benchmark
    from cl_lightning.config.files import BUNDLED
    from cl_lightning.config.yaml_files import read_yaml

    if device == "cuda" and not torch.cuda.is_available():
        raise UserError("--device is cuda, but PyTorch finds no GPU.")
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    size = size or ("gpu" if device == "cuda" else "cpu")
    fast = read_yaml(BUNDLED / "fast.yaml")["trainer"]
    results = benchmark(torch.device(device), size, repeats, fast, not no_onednn, only)
    if as_json:
        print(json.dumps(results, indent=2))
    else:
        print_benchmark(results)
