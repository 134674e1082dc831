import shutil
from pathlib import Path

import pytest

from cl_lightning.cli.main import main
from cl_lightning.contract.tiny import write_colours
from tests.helpers import write_config


@pytest.fixture(scope="session")
def learned(tmp_path_factory, vit):
    """A finished NME run on classes 0 to 3 in two tasks, whose images are still there."""
    folder = tmp_path_factory.mktemp("learned")
    config = write_config(folder / "tiny.yaml", vit, write_colours(folder / "images", range(4)))
    flags = ["--model=NME", "--data.num_tasks=2", f"--trainer.default_root_dir={folder / 'run'}"]
    assert main(["fit", f"--config={config}", *flags]) == 0
    return folder / "run"


@pytest.fixture
def run(learned):
    return Path(shutil.copytree(learned, "run"))
