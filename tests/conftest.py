import logging
import os

# Set before torch and wandb are imported, and inherited by the commands that tests start.
os.environ |= {
    "OMP_NUM_THREADS": "1",
    "MASTER_ADDR": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo0" if os.uname().sysname == "Darwin" else "lo",
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
}
# Outside `make gpu-check`, the tests hold CPU runs to bit-identical results.
if "CHECK_DEVICE" not in os.environ:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

import huggingface_hub
import pytest
from hypothesis import settings

from cl_lightning.cli.main import main
from cl_lightning.contract.tiny import write_colours, write_tiny_vit
from cl_lightning.studies import executors
from tests import shortcuts
from tests.forking import Forked
from tests.helpers import Finished, write_config

# pytest gives handlers to loggers that do not propagate, which turns torch's slow tracing on.
logging.getLogger("torch.__trace").propagate = True

settings.register_profile("seeded", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    shortcuts.spare_the_process()


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, monkeypatch):
    """Each test gets its own folder and environment, and no hub unless it is marked."""
    before = dict(os.environ)
    monkeypatch.chdir(tmp_path)
    os.environ["CL_LIGHTNING_CACHE"] = str(tmp_path / ".cache")
    for name in ("CONFIG", "CACHE", "DATA"):
        os.environ[f"WANDB_{name}_DIR"] = str(tmp_path / ".wandb-home")
    if not request.node.get_closest_marker("network"):
        os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / ".hub")}
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / ".hub"))
    yield
    # `main` takes the package's notes for itself, which would hide them from `caplog`.
    notes = logging.getLogger("cl_lightning")
    notes.handlers, notes.propagate = [], True
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture(autouse=True)
def undrawn(request, isolated):
    if any(request.node.get_closest_marker(x) for x in ("draws", "faults", "gpu")):
        os.environ[shortcuts.DRAWS] = "1"
    with shortcuts.undrawn():
        yield


@pytest.fixture(scope="session")
def vit(tmp_path_factory):
    return write_tiny_vit(tmp_path_factory.mktemp("vit"))


@pytest.fixture(scope="session")
def clip(tmp_path_factory, vit):
    """The folder of a tiny CLIP that passes for the other half of `vit`."""
    from tests.clip_helpers import write_tiny_clip  # open_clip is slow to import.

    write_tiny_clip(folder := tmp_path_factory.mktemp("clip"), vit)
    return folder


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    return write_colours(tmp_path_factory.mktemp("colours"))


@pytest.fixture
def config(tmp_path, vit, colours):
    """EvoPrompt on three tiny tasks, writing to ./run."""
    return write_config(tmp_path / "tiny.yaml", vit, colours)


@pytest.fixture
def cli(capsys):
    """Run a command line in this process, which saves seconds of imports."""

    def run(*arguments):
        capsys.readouterr()
        try:
            status = main([str(x) for x in arguments])
        except SystemExit as stop:
            status = stop.code
        return Finished(status, *capsys.readouterr())

    return run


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
