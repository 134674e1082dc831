"""T2T-ViT-12, on a file written in its publisher's layout."""

import pytest
import torch

import cl_lightning as cl
from cl_lightning.backbone import t2t
from cl_lightning.backbone.loading.names import load_backbone
from tests.helpers import assert_golden
from tests.method_helpers import task
from tests.task_helpers import case


def published_shapes():
    shapes = {"cls_token": (1, 1, 256), "pos_embed": (1, 197, 256)}
    layers = {"tokens_to_token.project": (256, 576), "norm": (256,), "head": (1000, 256)}
    for name, width in {
        "tokens_to_token.attention1": 147,
        "tokens_to_token.attention2": 576,
    }.items():
        shapes[f"{name}.w"] = (32, 64)
        layers |= {f"{name}.norm1": (width,), f"{name}.kqv": (192, width), f"{name}.norm2": (64,)}
        layers |= {f"{name}.{part}": (64, 64) for part in ("proj", "mlp.0", "mlp.2")}
    for block in (f"blocks.{index}" for index in range(12)):
        shapes[f"{block}.attn.qkv.weight"] = (768, 256)
        layers |= {f"{block}.norm1": (256,), f"{block}.norm2": (256,)}
        layers |= {f"{block}.attn.proj": (256, 256), f"{block}.mlp.fc1": (512, 256)}
        layers |= {f"{block}.mlp.fc2": (256, 512)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes


def test_the_performer_is_golden():
    given, expected = case("t2t_performer")
    layer = t2t.Performer(3, width=4, features=2)
    layer.load_state_dict(given.weights)
    assert_golden(layer(given.x), expected["y"])
    with torch.autocast("cpu"):
        assert_golden(layer(given.x), expected["y"])


def test_the_publishers_file_loads_strictly_from_its_average():
    average = {f"module.{k}": 0.02 * torch.randn(shape) for k, shape in published_shapes().items()}
    assert sum(x.numel() for x in average.values()) == 6_941_902
    last = {name: torch.zeros_like(x) for name, x in average.items()}
    torch.save({"state_dict": last, "state_dict_ema": average, "epoch": 309}, "t2t.pth.tar")
    backbone = load_backbone("t2t-vit-12:t2t.pth.tar")
    assert torch.equal(
        backbone.vit.patch_embed.attention2.w, average["module.tokens_to_token.attention2.w"]
    )
    assert torch.equal(backbone.classifier.weight, average["module.head.weight"])
    assert {x.eps for x in backbone.modules() if isinstance(x, torch.nn.LayerNorm)} == {1e-5}
    images = torch.rand(1, 3, 224, 224)
    expected = backbone.vit((images - backbone.mean) / backbone.std)
    torch.testing.assert_close(backbone(images), expected)
    del average["module.tokens_to_token.attention1.w"]
    torch.save(average, "t2t.pth.tar")
    with pytest.raises(cl.UserError, match=r"missing: patch_embed\.attention1\.w"):
        load_backbone("t2t-vit-12:t2t.pth.tar")


def test_tokens_are_row_major():
    tokeniser = t2t.TokensToToken(64, 8).eval()
    for performer in (tokeniser.attention1, tokeniser.attention2):
        torch.nn.init.zeros_(performer.proj.weight)  # Without attention, tokens stay local.
    images = torch.rand(1, 3, 64, 64)
    changed = images.clone()
    changed[..., :2, 62:] = 5
    assert (tokeniser(images) != tokeniser(changed)).any(2)[0].nonzero().flatten().tolist() == [3]


def test_fine_tuning_leaves_the_fixed_parts_and_drops_out_in_training_only():
    method = cl.TaskFineTuning("t2t-vit-12:random")
    backbone = method.backbone
    table = backbone.vit.pos_embed[0]
    expected = torch.tensor([3 / 10000 ** (4 / 256)])
    torch.testing.assert_close(table[3, 4:6], torch.cat([expected.sin(), expected.cos()]))
    w = backbone.vit.patch_embed.attention1.w
    torch.testing.assert_close(w @ w.T, 32 * torch.eye(32), atol=1e-3, rtol=0)
    backbone.set_image_size(32)
    method.begin_task(task(0, [0, 1], "task"))
    assert not {backbone.vit.pos_embed, w} & set(method.tuned(method.tasks[0]))
    images, tokeniser = torch.rand(2, 3, 32, 32), backbone.vit.patch_embed
    assert torch.equal(tokeniser(images), tokeniser(images))
    assert method.predict(images, "t0").shape == (2, 2)
    method.train()
    assert not torch.equal(tokeniser(images), tokeniser(images))
