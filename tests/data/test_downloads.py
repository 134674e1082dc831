"""A download that stalls or crawls goes on from a second source."""

import socket
from pathlib import Path

import pytest
from torchvision.datasets import CIFAR100

from cl_lightning.data.sources.named import packed
from tests.data.test_sources import cifar_server  # noqa: F401


@pytest.fixture
def prepare(cli, config, cifar_server):  # noqa: F811
    data = ["--data.source=cifar100", "--data.root=cache", "--data.num_tasks=1"]
    return lambda: cli("prepare", "--config", config, "--model=NME", *data)


def test_a_host_that_never_answers_is_given_up(prepare, monkeypatch):
    monkeypatch.setitem(packed.CIFAR_MIRRORS, "cifar100", CIFAR100.url)
    monkeypatch.setattr(packed, "_SILENT_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr(CIFAR100, "url", f"http://127.0.0.1:{silent.getsockname()[1]}/a")
        assert "from the mirror" in prepare().ok().err


def test_a_slow_host_is_waited_for_if_the_mirror_has_another_file(
    prepare,
    cifar_server,  # noqa: F811
    monkeypatch,
):
    Path("site/other").write_bytes(b"not the archive")
    mirror = CIFAR100.url.replace(CIFAR100.filename, "other")
    monkeypatch.setitem(packed.CIFAR_MIRRORS, "cifar100", mirror)
    monkeypatch.setattr(packed, "_SLOW_SECONDS", -1)
    prepare().ok()
    assert cifar_server == [f"/{CIFAR100.filename}", "/other", f"/{CIFAR100.filename}"]
