"""Every exported method is held to the contract. A new one joins by being exported."""

from typing import ClassVar

import pytest

import cl_lightning as cl
from cl_lightning.cli.listing import shipped_methods
from tests.clip_helpers import write_tiny_clip
from tests.forking import run_in_forks
from tests.prompt_helpers import HIDE, ROUTED
from tests.shipped import CLIP_SETTINGS, SETTINGS


@pytest.fixture(autouse=True)
def _forks(monkeypatch):
    """`test_suite.py` starts its processes as a user's contract does."""
    monkeypatch.setattr("cl_lightning.contract.suite.run_in_new_processes", run_in_forks)


for method in shipped_methods():
    name = f"Test{method.__name__}"
    globals()[name] = type(name, (cl.Contract,), {"method": method, **SETTINGS.get(method, {})})


class TestSliPrompts(cl.Contract):
    method = cl.SliPrompts

    @pytest.fixture(autouse=True)
    def _clip(self, tmp_path, vit):
        write_tiny_clip(tmp_path / "clip", vit)
        self.arguments = {"clip": str(tmp_path / "clip"), **CLIP_SETTINGS}


class TestEvoPromptOnTheGPUPath(cl.Contract):
    method, arguments = cl.EvoPrompt, SETTINGS[cl.EvoPrompt]["arguments"]
    trainer: ClassVar = {"sync_every_n_steps": 10, "query_once": True, "keep_patches": 0.75}
    data: ClassVar = {"augment_on_device": True}


class TestLinearProbeWithADiscriminant(cl.Contract):
    method = cl.LinearProbe
    arguments: ClassVar = {"epochs": 1, "callbacks": {"tap": cl.LinearDiscriminant()}}


class TestHiDeOverLoRAWithKeys(cl.Contract):
    method = cl.HiDePrompt
    arguments: ClassVar = (
        HIDE
        | ROUTED
        | {
            "module": "lora",
            "contrastive_weight": 0.0,
            "callbacks": {
                "tii": None,
                "tap": cl.ClassifierAlignment("variance", epochs=2, lr=0.05),
            },
        }
    )
