"""A method may grow because of its data."""

from pathlib import Path

import pytest
import torch
from torch import nn

import cl_lightning as cl
from cl_lightning.contract.job import probe_images
from cl_lightning.contract.probes import copied_checkpoints
from cl_lightning.contract.tiny import write_colours
from cl_lightning.nn.stored_state import regrow
from tests.helpers import assert_same_run, checkpoint
from tests.speed_helpers import flags_of

MINE = "--model=tests.custom.AddsPromptsWhenNew"


def test_it_is_resumed_loaded_and_extended(cli, config, tmp_path):
    # Classes 6 and 7 have the colours of 0 and 1, so the third task is not new.
    images = write_colours(Path("images"), [0, 1, 3, 4, 6, 7])
    fit = ["fit", "--config", config, MINE, f"--data.root={images}", "--model.threshold=0.99"]
    with copied_checkpoints(tmp_path) as copies:
        cli(*fit).ok()
    for copy in copies[1::4]:
        cli(*fit, f"--trainer.default_root_dir={copy}").ok()
        assert_same_run(copy, "run")
    method = cl.load_method("run", allow_imports=["tests.custom"])
    assert len(method.bank) == len(method.shifts) == len(method.keys) == 2
    torch.testing.assert_close(method.learned_state(), checkpoint()["state_dict"], atol=0, rtol=0)
    assert method(probe_images()).shape == (12, 6)
    new = ["--data.root", write_colours(Path("new"), [2]), "--trainer.default_root_dir=next"]
    cli("extend", "--ckpt_path=run", "--import=tests.custom", *new, "--model.epochs=1").ok()
    assert len(checkpoint("next")["state_dict"]["keys"]) == 3


def test_torchs_containers_and_longer_parameters_come_back():
    def build(count):
        module = nn.Module()
        module.rows = nn.Parameter(torch.rand(count, 2))
        module.named = nn.ParameterDict({f"n{x}": torch.rand(x) for x in range(1, count)})
        module.layers = nn.ModuleList(nn.Linear(2, 2) for _ in range(count))
        return module

    module, state = build(1), build(12).state_dict()
    regrow(module, state)
    module.load_state_dict(state)
    torch.testing.assert_close(module.state_dict(), state, atol=0, rtol=0)
    regrow(module, other := state | {"rows": torch.rand(20, 3)})
    with pytest.raises(RuntimeError, match="size mismatch for rows"):
        module.load_state_dict(other)


def test_an_extension_cannot_pass_a_smaller_setting_off_as_growth(cli, config):
    cli("fit", "--config", config, *flags_of(cl.L2P, epochs=1)).ok()
    new = ["--data.root", write_colours(Path("new"), [6]), "--trainer.default_root_dir=next"]
    cli("extend", "--ckpt_path=run", *new, "--model.pool_size=5").refused(
        "does not hold", "pool_size"
    )
