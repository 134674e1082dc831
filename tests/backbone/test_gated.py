from unittest.mock import Mock

import huggingface_hub
from huggingface_hub.errors import GatedRepoError


def test_a_gated_model_is_answered_with_its_licence_and_the_login(cli, config, monkeypatch):
    refusal = GatedRepoError("401 Client Error.", response=Mock(headers={}))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", Mock(side_effect=refusal))
    done = cli("fit", "--config", config, "--model.backbone=lab/gated-vit")
    done.refused("'lab/gated-vit' is gated", "licence", "hf auth login")
    assert "network" not in done.err
