"""Variables in a config, and what a config's classes raise while they are built."""

from pathlib import Path

import pytest
import yaml

from tests.helpers import results

HUNGRY = """
import cl_lightning as cl
import torch

def allocate(library):
    return torch.empty(2**60, dtype=torch.uint8) if library == "torch" else bytearray(2**60)

class Callback(cl.BoundaryCallback):
    def __init__(self, library: str = "python"):
        super().__init__()
        self.table = allocate(library)

class Source(cl.ImageSource):
    def __init__(self, library: str = "python"):
        self.table = allocate(library)

    def images(self):
        return []

class Method(cl.NME):
    def __init__(self, backbone: str = "", library: str = "python"):
        self.table = allocate(library)
"""


@pytest.mark.parametrize("library", ["python", "torch"])
@pytest.mark.parametrize(
    ("key", "name"),
    [("model.callbacks.mine", "Callback"), ("data.source", "Source"), ("model", "Method")],
)
def test_a_lack_of_memory_is_called_that(cli, config, monkeypatch, key, name, library):
    Path("hungry.py").write_text(HUNGRY)
    monkeypatch.syspath_prepend(".")
    entry = {"class_path": f"hungry.{name}", "init_args": {"library": library}}
    settings = yaml.safe_load(config.read_text())
    del settings["model"]["init_args"]["epochs"]
    config.write_text(yaml.safe_dump(settings))
    done = cli(
        "fit", "--config", config, f"--{key}={yaml.safe_dump(entry, default_flow_style=True)}"
    )
    done.refused("not enough memory", status=1)
    assert "Union" not in done.err


@pytest.mark.parametrize("typed", ["${SCRATCH}/run", "$SCRATCH/run"])
def test_a_variable_is_expanded_or_refused(cli, config, monkeypatch, typed):
    Path("over.yaml").write_text(f"model: NME\ntrainer:\n  default_root_dir: {typed}\n")
    monkeypatch.delenv("SCRATCH", raising=False)
    fit = ["fit", "--config", config, "--config=over.yaml"]
    cli(*fit).refused("over.yaml", "trainer.default_root_dir", "SCRATCH is not set")
    monkeypatch.setenv("SCRATCH", "fast disk")
    cli(*fit).ok()
    assert results("fast disk/run")["finished"]
    assert not list(Path().glob("$*"))


def test_a_reference_to_another_key_is_refused(cli, config):
    Path("over.yaml").write_text("trainer:\n  default_root_dir: runs/${data.source}\n")
    cli("fit", "--config", config, "--config=over.yaml").refused("${data.source}", "environment")


def test_a_runs_own_config_and_other_dollars_stay_as_they_are(cli, config):
    Path("over.yaml").write_text("model: NME\nexperiment: under $5 in US$\n")
    done = cli("fit", "--config", config, "--config=over.yaml", "--print_config").ok()
    assert yaml.safe_load(done.out)["experiment"] == "under $5 in US$"
    folder = "--trainer.default_root_dir=${UNSET}"
    cli("fit", "--config", config, "--model=NME", folder).ok()
    assert "finished already" in cli("fit", "--config=${UNSET}/config.yaml").ok().err


def test_a_file_in_a_markdown_fence_is_named(cli, config):
    Path("pasted.yaml").write_text("```yaml\ndata:\n  batch_size: 5\n```\n")
    cli("fit", "--config", config, "--config=pasted.yaml").refused("line 1", "Markdown")
