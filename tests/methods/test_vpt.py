import pytest
import torch

import cl_lightning as cl
from cl_lightning.contract.job import probe_images
from tests.prompt_helpers import begun


@pytest.mark.parametrize(("form", "tokens"), [("prefix", 17), ("shallow", 27), ("deep", 27)])
def test_vpt_has_one_prompt_and_takes_one_pass(vit, form, tokens):
    method, lengths = begun(cl.VPT(str(vit), form=form), 1), []
    prompt = {name: x.clone() for name, x in method.prompt.items()}
    begun(method, 2)
    torch.testing.assert_close(dict(method.prompt.items()), prompt, atol=0, rtol=0)
    for block in method.backbone.vit.blocks:
        block.norm1.register_forward_hook(lambda _, inputs, __: lengths.append(inputs[0].shape[1]))
    method.requires_grad_()(probe_images()).square().sum().backward()
    assert lengths == [tokens] * 6
    assert all(x.grad.flatten(1).any(1).all() for x in method.prompt.values())


def test_deep_vpt_replaces_the_outputs_at_its_tokens(vit):
    method = cl.VPT(str(vit), form="deep", prompt_length=2)
    tokens, prompts = torch.randn(3, 7, 32), method.prompt["tokens"]
    expected = torch.cat([tokens[:, :5], prompts[4].expand(3, 2, 32)], dim=1)
    assert torch.equal(method.attachment().tokens(4, tokens), expected)
    assert 0.9 < prompts.abs().max() / (6 / (3 * 16 + 32)) ** 0.5 <= 1
