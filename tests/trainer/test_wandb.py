"""With the real client, offline, reading back what it wrote."""

import http.server
import json
import shutil
import struct
import sys
import threading
from pathlib import Path

import pytest
import yaml
from PIL import Image
from wandb.proto.wandb_internal_pb2 import Record
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

import cl_lightning as cl
from cl_lightning.contract.tiny import write_colours
from tests.custom import fault
from tests.forking import forked
from tests.helpers import ROOT, assert_same_run, checkpoint, command, logged, results
from tests.speed_helpers import flags_of
from tests.wandb_host import wandb_host

pytestmark = [pytest.mark.draws, pytest.mark.slow]

BLOCK = 32768


def read_records(folder):
    """Read a `.wandb` file: a 7-byte header, and then protobuf records in LevelDB's log format."""
    [path] = folder.glob("*.wandb")
    content, position, pending = path.read_bytes(), 7, b""
    while position + 7 <= len(content):
        if (left := BLOCK - position % BLOCK) < 7:
            position += left
            continue
        _, length, kind = struct.unpack_from("<IHB", content, position)
        pending += content[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):  # A whole record, or the last part of one.
            yield Record.FromString(pending)
            pending = b""


def as_dict(items):
    return {x.key or ".".join(x.nested_key): json.loads(x.value_json) for x in items}


def history(records):
    return [as_dict(x.history.item) for x in records if x.HasField("history")]


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A user with no W&B settings, whose W&B host is a loopback server that rejects everyone."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(self.path)
            self.send_error(401)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        for name in ("WANDB_MODE", "WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield requests
        server.shutdown()


def test_without_a_key_one_offline_run_holds_the_whole_stream(config, server):
    config.write_text(config.read_text().replace("  logger: false\n", ""))
    done = command("fit", "--config", config, "--trainer.log_every_n_steps=2").ok()
    [line] = [line for line in done.err.splitlines() if "wandb" in line.lower()]
    assert "No W&B API key" in line
    assert f"wandb sync {Path('run/wandb').absolute()}/offline-run-*" in line
    assert server == []

    [folder] = Path("run/wandb").glob("offline-run-*")
    records = list(read_records(folder))
    run = next(x.run for x in records if x.HasField("run"))
    assert (run.project, run.run_group) == ("cl-lightning", "tiny")
    settings = as_dict(item for x in records for item in x.config.update)
    assert settings["model"]["init_args"]["prompt_length"] == 2
    assert [x.exit.exit_code for x in records if x.HasField("exit")] == [0]

    rows, matrix = history(records), results()["accuracy_matrix"]
    assert [x["trainer/global_step"] for x in rows if "train/loss" in x] == list(range(2, 19, 2))
    assert [x["accuracy/task-1"] for x in rows if "accuracy/task-1" in x] == [x[0] for x in matrix]
    last = rows[-2] | rows[-1]
    table = json.loads((folder / "files" / last["accuracy_matrix/table.path"]).read_text())
    assert table["columns"] == ["after task", "task-1", "task-2", "task-3"]
    assert [row[1:] for row in table["data"]] == matrix
    with Image.open(folder / "files" / last["accuracy_matrix/picture.path"]) as picture:
        assert picture.width > 300


def test_a_routed_method_logs_its_usage_as_a_table(config):
    forked("fit", "--config", config, "--trainer.logger=true", "--model=DualPrompt").ok()
    [folder] = Path("run/wandb").glob("offline-run-*")
    rows, stored = history(list(read_records(folder))), results()["diagnostics"]
    *_, path = (x[key] for x in rows if (key := "diagnostics/prompt_usage.path") in x)
    table = json.loads((folder / "files" / path).read_text())
    assert {name: row for name, *row in table["data"]} == stored["prompt_usage"]
    *_, accuracy = (x[key] for x in rows if (key := "diagnostics/routing_accuracy") in x)
    assert accuracy == stored["routing_accuracy"]


def test_a_resumed_stream_keeps_its_run_id(config):
    fit = ["fit", "--config", config, "--trainer.logger=true"]
    assert forked(*fit, fault(10, "SIGTERM")).status == 143
    forked(*fit).ok()
    parts = [list(read_records(x)) for x in sorted(Path("run/wandb").glob("offline-run-*"))]
    assert len({x.run.run_id for part in parts for x in part if x.HasField("run")}) == 1
    assert [[x["task"] for x in history(part) if "task" in x] for part in parts] == [[1], [2, 3]]


def test_a_rejected_key_does_not_stop_the_run(config, server):
    done = forked(
        "fit", "--config", config, "--trainer.logger=true", env={"WANDB_API_KEY": "0" * 40}
    )
    assert "cannot be used online" in done.ok().err
    assert server
    [folder] = Path("run/wandb").glob("offline-run-*")
    assert [x["task"] for x in history(read_records(folder)) if "task" in x] == [1, 2, 3]


def test_a_users_own_wandb_logger_does_not_prompt_either(config, server):
    command(
        "fit", "--config", config, "--trainer.logger=WandbLogger", "--trainer.logger.project=x"
    ).ok()
    assert server == []
    [folder] = Path("wandb").glob("offline-run-*")
    assert any("accuracy_matrix/table.path" in row for row in history(read_records(folder)))


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        (["--model=AdaPromptCL", "--model.warmup_epochs=1"], ["task_groups"]),
        (["--model=MEAT", "--data.scenario=task"], ["token_masks", "kept_share"]),
    ],
)
def test_a_methods_pictures_reach_wandb_after_each_task(config, flags, names):
    forked("fit", "--config", config, *flags, "--trainer.logger=true").ok()
    [folder] = Path("run/wandb").glob("offline-run-*")
    rows = history(read_records(folder))
    for name in names:
        paths = [row[key] for row in rows if (key := f"pictures/{name}.path") in row]
        assert len(paths) == 3
        assert Image.open(folder / "files" / paths[-1]).size == Image.open(f"run/{name}.png").size


@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_steps_only_rise_across_a_restart(config, name):
    fit = ["fit", "--config", config, "--trainer.logger=true", "--trainer.log_every_n_steps=1"]
    fit += flags_of(cl.HiDePrompt)  # It also logs through Lightning, whose steps lag by one.
    assert forked(*fit, fault(5, name)).status != 0
    forked(*fit).ok()
    parts = [history(read_records(x)) for x in sorted(Path("run/wandb").glob("offline-run-*"))]
    steps = [row["trainer/global_step"] for part in parts for row in part]
    assert steps == sorted(steps)
    losses = [row["trainer/global_step"] for part in parts for row in part if "train/loss" in row]
    # A kill also takes the rows that W&B's service has not written yet.
    lost = 5 - len([row for row in parts[0] if "train/loss" in row]) if name == "SIGKILL" else 0
    assert losses == [step for step, _, _ in logged("train/loss") if not 5 - lost < step <= 5]
    own_steps = [row["_step"] for part in parts for row in part]  # By these W&B files its rows.
    assert own_steps == sorted(set(own_steps))


def test_a_method_without_steps_logs_each_task_once_across_a_restart(config):
    fit = ["fit", "--config", config, "--trainer.logger=true", "--model=NME"]
    forked(*fit).ok()
    shutil.copy("run/task-001.ckpt", "run/last.ckpt")
    forked(*fit).ok()
    parts = [history(read_records(x)) for x in sorted(Path("run/wandb").glob("offline-run-*"))]
    assert [[row["task"] for row in part if "task" in row] for part in parts] == [[1, 2, 3], []]


def test_the_mark_of_the_first_release_still_holds_back_repeated_rows(config):
    fit = ["fit", "--config", config, "--trainer.logger=true", "--trainer.log_every_n_steps=1"]
    assert forked(*fit, fault(5, "SIGTERM")).status == 143
    Path("run/.wandb-step").write_text("5")
    forked(*fit).ok()
    _, second = sorted(Path("run/wandb").glob("offline-run-*"))
    assert history(read_records(second))[0]["trainer/global_step"] == 5


def test_the_parts_of_an_offline_run_sync_into_one_history(config):
    fit = ["fit", "--config", config, "--trainer.logger=true", "--trainer.log_every_n_steps=1"]
    assert forked(*fit, fault(10, "SIGTERM")).status == 143
    forked(*fit).ok()
    with wandb_host() as (environment, rows):
        parts = Path("run/wandb").glob("offline-run-*")
        command("sync", *parts, program=[sys.executable, "-m", "wandb"], env=environment).ok()
    kept = [rows[line] for line in range(len(rows))]
    assert [x["trainer/global_step"] for x in kept if "train/loss" in x] == list(range(1, 19))
    assert [x["_step"] for x in kept] == list(range(len(kept)))


def test_each_metric_has_one_axis(config):
    """Of two patterns that match a name, W&B takes either at random."""
    forked("fit", "--config", config, "--trainer.logger=true", "--model=L2P").ok()
    [folder] = Path("run/wandb").glob("offline-run-*")
    defined = [x.metric for x in read_records(folder) if x.HasField("metric")]
    assert {x.glob_name for x in defined if x.glob_name} == {"*"}
    axes = {(x.name, x.step_metric) for x in defined}
    for name in ("accuracy/task-3", "stream/forgetting"):
        assert {axis for known, axis in axes if known == name} == {"task"}


def test_the_final_checkpoint_is_an_artifact_if_asked_for(config):
    forked("fit", "--config", config, "--trainer.logger=true", "--trainer.wandb_artifact=true").ok()
    [folder] = Path("run/wandb").glob("offline-run-*")
    [artifact] = [
        x.artifact
        for x in read_records(folder)
        if x.HasField("artifact") and x.artifact.type == "model"
    ]
    [entry] = artifact.manifest.contents
    assert (entry.path, entry.size) == ("last.ckpt", Path("run/last.ckpt").stat().st_size)


def test_training_outlives_the_wandb_service(cli, config):
    done = forked("fit", "--config", config, "--trainer.logger=true", fault(4, "kill_children"))
    assert done.ok().err.count("W&B has failed") == 1
    cli("fit", "--config", config, "--trainer.default_root_dir=without").ok()
    assert_same_run("run", "without")


def test_training_starts_even_if_wandb_cannot(config):
    done = forked("fit", "--config", config, "--trainer.logger=true", env={"WANDB_MODE": "odd"})
    assert "W&B has failed" in done.ok().err
    assert results()["finished"]


def test_each_trial_of_the_sweep_has_its_folder_and_logs_the_metric(vit):
    sweep = yaml.safe_load((ROOT / "cluster/sweep.yaml").read_text())
    images = write_colours(Path("images"), range(10), train_images=3)
    for test_image in images.glob("test/*/*"):
        test_image.write_text("never opened")
    tiny = [f"--model.backbone={vit}", "--data.source=folder", f"--data.root={images}"]
    tiny += [
        "--data.image_size=16",
        "--model.epochs=1",
        "--data.num_tasks=2",
        "--data.num_workers=0",
    ]
    for trial, pick in {"low": min, "high": max}.items():
        values = {
            name: {"value": pick(x.get("values") or [x["min"], x["max"]])}
            for name, x in sweep["parameters"].items()
        }
        flags = create_sweep_command_args({"args": values})["args"]
        assert sweep["command"][:2] + sweep["command"][-1:] == ["${env}", "${program}", "${args}"]
        env = {"WANDB_SWEEP_ID": "sweep", "WANDB_RUN_ID": trial}
        forked(*sweep["command"][2:-1], *flags, *tiny, env=env).ok()
        folder = Path(f"runs/evoprompt_cifar-seed1-{trial}")
        assert (
            checkpoint(folder)["config"]["model"]["init_args"]["lr"] == values["model.lr"]["value"]
        )
        [files] = folder.glob(f"wandb/offline-run-*-{trial}")
        *_, last = (
            x[key] for x in history(read_records(files)) if (key := sweep["metric"]["name"]) in x
        )
        assert last == results(folder)["final_average_accuracy"]
        assert results(folder)["evaluation_split"] == "validation"
