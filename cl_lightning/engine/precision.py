"""Which arithmetic a run uses: what was asked for, what it began with, or what suits its device."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch.plugins import MixedPrecision, Precision

from cl_lightning.backbone.linear import processor_facts

FLOAT32, BFLOAT16 = "32-true", "bf16-mixed"
PRECISIONS = (FLOAT32, BFLOAT16, "16-mixed")


@dataclass(frozen=True)
class PrecisionWish:
    """`StreamTrainer`'s arguments of the same names. None leaves the choice open."""

    precision: str | None
    tf32: bool | None
    prefer_bf16: bool

    def settle(self, device: torch.device, began_with: Mapping[str, Any]) -> tuple[str, bool]:
        """Return the precision and whether TF32 is allowed, given a resumed run's settings."""
        if began_with.get("precision") in PRECISIONS:
            precision, tf32 = began_with["precision"], bool(began_with.get("tf32"))
        else:
            wanted = self.prefer_bf16 or device.type == "cuda"
            precision = BFLOAT16 if wanted and has_native_bfloat16(device) else FLOAT32
            # To ask for float32 is to ask for all of its digits.
            tf32 = has_tf32(device) and self.precision != FLOAT32
        return self.precision or precision, tf32 if self.tf32 is None else self.tf32


def has_native_bfloat16(device: torch.device) -> bool:
    """Tell whether the device has instructions for bfloat16. Without them it is the slower type."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and "avx512_bf16" in processor_facts()


def has_tf32(device: torch.device) -> bool:
    """Tell whether the device has TF32, which came to NVIDIA's cards together with bfloat16."""
    return device.type == "cuda" and has_native_bfloat16(device)


def plugin_for(precision: Any, device: torch.device) -> Precision:
    """Return Lightning's plugin for one of `PRECISIONS`."""
    return Precision() if precision == FLOAT32 else MixedPrecision(precision, device.type)
