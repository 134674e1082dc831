from pathlib import Path

import pytest
import yaml

from cl_lightning.studies import executors
from tests.forking import Forked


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


@pytest.fixture
def started(monkeypatch):
    """Start a study's runs as forks, which saves their imports. Yield each one's environment."""
    launches = []

    class Process:
        def __init__(self, command, stdout, env, **_):
            arguments = command[command.index("fit") :]
            launches.append(env | {"flags": arguments})
            done = Forked(*arguments, env=env | {"PYTHONDONTWRITEBYTECODE": "1"}).finish()
            stdout.write((done.err + done.out).encode())
            stdout.flush()
            self.poll = self.wait = self.terminate = lambda: done.status

    monkeypatch.setattr(executors, "Popen", Process)
    return launches
