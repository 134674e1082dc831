"""`prepare`, against a hub on loopback, and the record of checked images."""

import http.server
import os
import shutil
import threading
from pathlib import Path

import pytest
import safetensors.torch
import timm

from cl_lightning.data.images import checked
from tests.forking import start_ranks
from tests.helpers import ROOT, command, results

MODEL = "test_vit.r160_in1k"


@pytest.fixture
def hub(monkeypatch):
    """Serve random weights under a timm name. Yield the requests."""
    requests, weights = [], safetensors.torch.save(timm.create_model(MODEL).state_dict())

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.path)
            found = self.path == f"/timm/{MODEL}/resolve/main/model.safetensors"
            self.send_response(200 if found else 404)
            headers = {"X-Repo-Commit": "a" * 40, "ETag": '"b"', "Content-Length": len(weights)}
            for name, value in headers.items() if found else ():
                self.send_header(name, str(value))
            self.end_headers()
            return found

        def do_GET(self):
            if self.do_HEAD():
                self.wfile.write(weights)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.delenv("HF_HUB_OFFLINE")
        monkeypatch.setenv("HF_HOME", str(Path(".hf").absolute()))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield requests
        server.shutdown()


@pytest.fixture
def images(colours):
    return Path(shutil.copytree(colours, "images")).absolute()


@pytest.fixture
def decoded(monkeypatch):
    """The files that are decoded to check them."""
    files, inspect_files = [], checked.inspect_files
    monkeypatch.setattr(checked, "inspect_files", lambda x: inspect_files(files.extend(x) or x))
    return files


@pytest.mark.slow
def test_after_prepare_the_flagship_asks_no_host_and_checks_no_image(hub, colours):
    flags = ["--config=experiments/evoprompt_cifar.yaml", f"--model.backbone={MODEL}"]
    flags += ["--data.source=folder", f"--data.root={colours}", "--data.num_tasks=2"]
    flags += ["--data.image_size=32", "--model.epochs=1", "--data.num_workers=0"]
    # The overlay asks for GPUs that this machine lacks, as a login node does.
    prepared = command("prepare", "--config=overlays/a100_nodes", *flags).ok()
    assert "Ready" in prepared.out
    assert "checking images" in prepared.err
    assert "51 training and 30 test images" in prepared.err
    assert not Path("runs").exists()
    assert hub
    hub.clear()

    # This notes and stops any look-up or connection, before it leaves the process.
    Path("sitecustomize.py").write_text(
        "import sys\n"
        "def refuse(event, arguments):\n"
        "    inet = event == 'socket.connect' and isinstance(arguments[1], tuple)\n"
        "    if inet or event in ('socket.getaddrinfo', 'socket.gethostbyname'):\n"
        "        open('asked', 'a').write(repr(arguments))\n"
        "        raise OSError('no network')\n"
        "sys.addaudithook(refuse)\n"
        "open('asked', 'a').close()\n"
    )
    done = command("fit", *flags, env={"PYTHONPATH": f"{Path.cwd()}{os.pathsep}{ROOT}"}).ok()
    assert (hub, Path("asked").read_text()) == ([], "")
    assert "checking images" not in done.err
    assert results("runs/evoprompt_cifar-seed1")["finished"]


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--model=MEAT", "cannot learn a class-incremental"),
        ("--data.num_tasks=7", "only 6 classes"),
        ("--data.image_size=2", "less than one 4 px patch"),
        ("--data.num_task=2", "data.num_tasks"),
        ("--model.backbone=deit-tiny", "cl-lightning prepare"),
    ],
)
def test_prepare_refuses_what_fit_would(cli, config, flag, words):
    cli("prepare", "--config", config, flag).refused(words)


def test_only_new_changed_and_broken_images_are_checked_again(cli, config, images, decoded):
    prepare = ["prepare", "--config", config, f"--data.root={images}"]
    cli(*prepare, "--data.max_classes=3").ok()
    cli(*prepare).ok()
    cli(*prepare).ok()
    assert len(decoded) == len(set(decoded)) == 81

    # Damage that keeps the size and the time of the last change.
    before = (file := images / "train/class02/1.png").stat()
    file.write_bytes(bytes(before.st_size))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    for _ in range(2):
        cli(*prepare).refused("1 image(s) cannot be read", file)
    assert decoded[81:] == [str(file)] * 2


def test_a_damaged_or_unwritable_record_costs_only_time(cli, config, decoded, monkeypatch):
    cli("prepare", "--config", config).ok()
    record = Path(".cache/checked/cache.db")
    record.write_bytes(record.read_bytes()[: 8 * 70 + 3])
    cli("prepare", "--config", config).ok()
    assert len(decoded) == 2 * 81
    monkeypatch.setenv("CL_LIGHTNING_CACHE", str(config / "below_a_file"))
    assert "keeps no more checks of images" in cli("fit", "--config", config).ok().err
    assert len(decoded) == 3 * 81


def fit_and_count_the_checks():
    from cl_lightning.cli.main import run

    inspect_files = checked.inspect_files
    checked.inspect_files = lambda files: print("checked", len(files)) or inspect_files(files)
    run()


@pytest.mark.slow
def test_ranks_check_each_image_once_between_them(config):
    fit = ["fit", "--config", config, "--trainer.devices=2", "--model=NME"]
    ends = [x.finish().ok() for x in start_ranks(2, *fit, function=fit_and_count_the_checks)]
    lines = [line.split() for end in ends for line in end.out.splitlines()]
    assert sum(int(words[1]) for words in lines if words[:1] == ["checked"]) == 81


@pytest.mark.slow
def test_a_warning_about_the_classes_is_given_once(cli, config, colours):
    root = shutil.copytree(colours, "twins")
    for split in ("train", "test"):
        Path(root, split, "class01").rename(Path(root, split, "CLASS00"))
    done = cli("prepare", "--config", config, "--model=NME", f"--data.root={root}").ok()
    assert done.err.count("learned apart") == 1
