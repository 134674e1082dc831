import shutil

import pytest
import safetensors.torch
import torch

import cl_lightning as cl
from cl_lightning.nn.head import normalized_logits
from tests.helpers import checkpoint
from tests.speed_helpers import flags_of


def test_logits_are_divided_by_the_mean_norm_of_their_blocks():
    found = normalized_logits(torch.tensor([[3.0, 4.0, -1.0]]), [2, 1])
    torch.testing.assert_close(found, torch.tensor([[1.0, 4 / 3, -1 / 3]]))


@pytest.mark.slow
def test_slca_aligns_anew_after_each_task_and_trains_as_if_it_did_not(cli, config):
    fit = ["fit", "--config", config, *flags_of(cl.SLCA)]
    cli(*fit).ok()
    cli(*fit, "--model.callbacks.alignment=null", "--trainer.default_root_dir=plain").ok()
    aligned, plain = (checkpoint(x)["state_dict"] for x in ("run", "plain"))
    rows = [torch.cat([x[f"head.weights.{task}"] for task in range(3)]) for x in (aligned, plain)]
    assert not torch.allclose(*rows)
    assert torch.equal(aligned["callbacks.alignment.kept_head.unaligned"][:, :-1], rows[1])
    assert all(torch.equal(aligned[key], x) for key, x in plain.items() if "backbone" in key)

    method = cl.load_method("run")
    [stage] = method.added_stages(method.tasks[-1])
    statistics = method.callbacks["alignment"].statistics
    statistics.scales.zero_()
    features, labels = next(iter(stage.data.draw(torch.Generator())))
    shrunk = torch.tensor([0.9 + 0.1 * task / 3 for task in (1, 1, 2, 2, 3, 3)])[:, None]
    torch.testing.assert_close(features, (statistics.means * shrunk)[labels])


@pytest.mark.slow
def test_slca_can_start_from_a_fresh_final_norm(cli, config, vit):
    weights = safetensors.torch.load_file(vit / "model.safetensors")
    weights["norm.weight"] += 2
    shutil.copytree(vit, "vit")
    safetensors.torch.save_file(weights, "vit/model.safetensors")
    fit = ["fit", "--config", config, *flags_of(cl.SLCA), "--model.backbone=vit"]
    for fresh, scale in ((False, 3), (True, 1)):
        cli(*fit, f"--model.fresh_norm={fresh}", f"--trainer.default_root_dir={scale}").ok()
        norm = cl.load_method(str(scale)).backbone.vit.norm
        assert 0 < (norm.weight - scale).abs().max() < 0.2
        assert norm.eps == (1e-5 if fresh else 1e-6)
