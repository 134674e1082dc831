from pathlib import Path

import pytest
import yaml


@pytest.fixture
def write_study(config):
    """Write study.yaml, whose runs all lie over the tiny config."""
    settings = yaml.safe_load(config.read_text())
    del settings["trainer"]["default_root_dir"]
    settings["model"] = {
        "class_path": "LinearProbe",
        "backbone": settings["model"]["init_args"]["backbone"],
    }
    config.write_text(yaml.safe_dump(settings))

    def write(**content):
        Path("study.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
        return ["study", "--config=study.yaml", "--out=out"]

    return write
