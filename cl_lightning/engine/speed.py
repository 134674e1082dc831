"""The settings that trade memory, start-up time or exactness for speed."""

from dataclasses import dataclass
from typing import Any

import torch

from cl_lightning.backbone.cache import FeatureCache
from cl_lightning.backbone.linear import processor_facts, round_weights
from cl_lightning.core.errors import UserError, check_range
from cl_lightning.methods.bases.method import Method


@dataclass(frozen=True)
class Speed:
    """`StreamTrainer`'s arguments of the same names."""

    cache_megabytes: int = 1024
    compile: bool | str = False
    sync_every_n_steps: int = 1
    diagnostics: bool | None = None
    query_once: bool = False
    keep_patches: float = 1.0

    def __post_init__(self) -> None:
        check_range("trainer.cache_megabytes", self.cache_megabytes, at_least=0)
        check_range("trainer.sync_every_n_steps", self.sync_every_n_steps, at_least=1)
        check_range("trainer.keep_patches", self.keep_patches, above=0, at_most=1)
        if isinstance(self.compile, str):
            from torch.compiler import list_backends

            if self.compile not in list_backends(exclude_tags=()):
                raise UserError(
                    f"trainer.compile is '{self.compile}', but must be true, false or a backend "
                    "of torch.compile."
                )

    @property
    def shortcuts(self) -> dict[str, Any]:
        """The settings in use that change the arithmetic, and so the results."""
        query = {"query_once": True} if self.query_once else {}
        return query | ({"keep_patches": self.keep_patches} if self.keep_patches < 1 else {})

    def diagnoses(self, method: Method, last_task: bool) -> bool:
        """Decide whether an evaluation also measures the routing."""
        if self.diagnostics is None:
            return last_task or not method.diagnoses_slowly
        return self.diagnostics

    def check(self, method: Method) -> None:
        """Refuse a shortcut that the method cannot take."""
        if self.keep_patches < 1 and method.needs_all_patches:
            raise UserError(
                f"{type(method).__name__} learns something for each patch position, so "
                "trainer.keep_patches must be 1."
            )

    def apply(self, method: Method) -> None:
        """Set the method's backbone up for a run."""
        backbone = method.backbone
        backbone.cache = FeatureCache(self.cache_megabytes * 2**20)
        backbone.set_compiler("inductor" if self.compile is True else self.compile or None)


def has_native_bfloat16(device: torch.device) -> bool:
    """Tell whether the device has instructions for bfloat16. Without them it is the slower type."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and "avx512_bf16" in processor_facts()


def undo_speed(method: Method) -> None:
    """Leave the backbone as it would load from a checkpoint."""
    backbone = method.backbone
    backbone.cache, backbone.keep_patches, backbone.tf32 = FeatureCache(), 1.0, False
    backbone.set_compiler(None)
    round_weights(backbone, None)
