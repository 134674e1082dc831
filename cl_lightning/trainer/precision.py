"""Which arithmetic a run uses: what was asked for, what it began with, or what suits its device."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, cast

import torch
from lightning.pytorch.accelerators import CUDAAccelerator, MPSAccelerator
from lightning.pytorch.plugins import MixedPrecision, Precision

from cl_lightning.backbone.low_precision import LowPrecision, low_precisions
from cl_lightning.core.errors import UserError, listing
from cl_lightning.core.settings import check_setting

FLOAT32, BFLOAT16 = "32-true", "bf16-mixed"
PRECISIONS = (FLOAT32, BFLOAT16, "16-mixed")

FrozenPrecision = Literal["auto", LowPrecision]


@dataclass(frozen=True)
class PrecisionRequest:
    """`StreamTrainer`'s arguments of the same names. None leaves the choice open."""

    precision: str | None
    tf32: bool | None
    prefer_bf16: bool

    def resolve(self, device: torch.device, began_with: Mapping[str, Any]) -> tuple[str, bool]:
        """Return the precision and whether TF32 is allowed, given a resumed run's settings."""
        if began_with.get("precision") in PRECISIONS:
            precision, tf32 = began_with["precision"], bool(began_with.get("tf32"))
        else:
            wanted = self.prefer_bf16 or device.type == "cuda"
            precision = BFLOAT16 if wanted and has_native_bfloat16(device) else FLOAT32
            # To ask for float32 is to ask for all of its digits.
            tf32 = has_tf32(device) and self.precision != FLOAT32
        return self.precision or precision, tf32 if self.tf32 is None else self.tf32


def resolve_frozen_precision(
    requested: FrozenPrecision | None, device: torch.device, began_with: Mapping[str, Any]
) -> LowPrecision | None:
    """Return the type of the frozen layers. "auto" is a resumed run's own, or the best here."""
    check_setting("trainer.frozen_precision", requested, FrozenPrecision | None)
    present = low_precisions(device)
    if requested == "auto":
        requested = began_with.get("frozen_precision") if began_with else next(iter(present), None)
    if requested and requested not in present:
        raise UserError(
            f"trainer.frozen_precision is '{requested}', which this {device.type} has no "
            f"instructions for; it has: {listing(present) or 'none'}. A new run can take 'auto' "
            "or null."
        )
    return cast(LowPrecision | None, requested)


def frozen_for_use(
    requested: FrozenPrecision | Literal["run"] | None, device: torch.device, run: Mapping[str, Any]
) -> LowPrecision | None:
    """Return the type for a trained run. "run" is its own, or else none, which is more exact."""
    if requested != "run":
        return resolve_frozen_precision(requested, device, {})
    return next((x for x in low_precisions(device) if x == run.get("frozen_precision")), None)


def find_device(accelerator: str) -> torch.device:
    """Return the kind of device that a value of `trainer.accelerator` stands for here."""
    present = {"cuda": CUDAAccelerator.is_available(), "mps": MPSAccelerator.is_available()}
    kinds = {"auto": ("cuda", "mps", "cpu"), "gpu": ("cuda", "mps")}
    for kind in kinds.get(accelerator, [accelerator]):
        if present.get(kind, kind == "cpu"):
            return torch.device(kind)
    raise UserError(f"trainer.accelerator is '{accelerator}', which is not available here.")


def has_native_bfloat16(device: torch.device) -> bool:
    """Tell whether the device has instructions for bfloat16. Without them it is the slower type."""
    return "bf16" in low_precisions(device)


def has_tf32(device: torch.device) -> bool:
    """Tell whether the device has TF32, which came to NVIDIA's cards together with bfloat16."""
    return device.type == "cuda" and has_native_bfloat16(device)


def plugin_for(precision: Any, device: torch.device) -> Precision:
    """Return Lightning's plugin for one of `PRECISIONS`."""
    return Precision() if precision == FLOAT32 else MixedPrecision(precision, device.type)
