"""Shortens jsonargparse's report of a mistake, which nests one paragraph for each type it tried."""

import re
from collections.abc import Iterable
from dataclasses import is_dataclass
from typing import Any

from cl_lightning.core.configured import import_class
from cl_lightning.core.errors import did_you_mean
from cl_lightning.core.settings import setting_types, wrong_type
from cl_lightning.data.datamodule import TaskStreamDataModule
from cl_lightning.methods.bases.method import Method
from cl_lightning.trainer.trainer import StreamTrainer

SECTIONS: dict[str, type] = {
    "trainer": StreamTrainer,
    "model": Method,
    "data": TaskStreamDataModule,
}
SEED = bool | int
_NOT_OFFERED = {
    "ckpt_path": "fit resumes by itself: give the run as --trainer.default_root_dir. "
    "To add tasks to a run, use extend.",
    "trainer.enable_checkpointing": "The run needs its own checkpoints, in order to resume.",
    "trainer.enable_autolog_hparams": "The loggers get the run's whole config.",
    "trainer.use_distributed_sampler": "Each global batch is divided among the ranks.",
}
_UNKNOWN = (
    r"unrecognized arguments: --([^=\s]+)"
    r"|Option '(.+)' is not accepted"
    r"|Group '(.+)' does not accept option '(.+)'"
)
_MISSING = r"arguments are required: ([\w.]+)|Option '([\w.]+)' is required"
_VALUE = r"(?:Got value: |Given value: |import path string: |Unable to load config ')(.*?)'?$"


def reword(report: str, known_keys: Iterable[str]) -> str:
    """Return one sentence with the key at fault. A report of another kind stays as it is."""
    # The report goes from the outermost key to the innermost, by way of the classes between them.
    keys = list(dict.fromkeys(re.findall(r'Parser key "([\w.]+)"', report)))
    class_paths = list(dict.fromkeys(re.findall(r"with given class_path '([\w.]+)'", report)))
    unknown, missing = re.search(_UNKNOWN, report), re.search(_MISSING, report)

    if unknown:
        name = ".".join(filter(None, unknown.groups()))
        if not class_paths:
            return _unknown_key(name, [*known_keys, "extends"])
        cls = import_class(class_paths[-1], object)
        hint = did_you_mean(name, setting_types(cls))
        if is_dataclass(cls):
            return f"Unknown key '{'.'.join(keys)}.{name}'.{hint}"
        return f"{cls.__name__} has no setting '{name}'.{hint}"
    if missing and not keys:
        return "No method is set. Give model.class_path, or --model METHOD."
    if missing:
        return f"An entry of {'.'.join(keys)} lacks its {missing[1] or missing[2]}."
    if loose := re.match(r"unrecognized arguments: ([^-\s]\S*)", report):
        return (
            f"'{loose[1]}' has no flag in front of it. A config follows --config, and a folder of "
            "images --data.root."
        )
    if not keys:
        return report
    if keys in (["data"], ["trainer"]):
        return f"{keys[0]} must hold keys with values, or name a file that does."
    return _wrong_value(report, keys, class_paths) or report


def _wrong_value(report: str, keys: list[str], class_paths: list[str]) -> str | None:
    value = re.search(_VALUE, report.partition(f'"{keys[-1]}"')[2], re.MULTILINE)
    if len(class_paths) >= len(keys):  # The class itself is at fault, and none of its settings.
        problem = re.search(r"with given class_path '[\w.]+':\s+(.*)", report)
        return f"{'.'.join(keys)} cannot be '{class_paths[-1]}': {problem[1]}" if problem else None
    if not value:
        return None
    is_item = "import path string" in value[0] and "Given value type: <class 'list'>" in report
    verb = "holds" if is_item else "is"
    if class_paths:
        cls = import_class(class_paths[-1], object)
        setting = keys[-1]
        if keys[-2] in ("callbacks", "trainer.readouts"):
            # Such an entry's name stands only in the value that the report quotes.
            names = re.findall(rf"'([^']+)': {{'class_path': '{class_paths[-1]}'", report)
            keys = [*keys[:-1], "|".join(dict.fromkeys(names)), setting]
        return wrong_type(".".join(keys), value[1], setting_types(cls)[setting], verb)
    section, *path = keys[0].split(".")
    hint: Any = SEED if section == "seed_everything" else SECTIONS.get(section, str)
    for name in path:
        hint = setting_types(hint)[name]
    return wrong_type(keys[0], value[1], hint, verb)


def _unknown_key(key: str, known_keys: list[str]) -> str:
    """Suggest the same key in another section, or else correct the first part that is unknown."""
    if key in _NOT_OFFERED:
        return f"{key} cannot be set. {_NOT_OFFERED[key]}"
    parts = key.split(".")
    for known in known_keys:
        if known.rpartition(".")[2] == parts[-1]:
            return f"Unknown key '{key}'. Did you mean '{known}'?"
    section = ""
    for part in parts:
        inside = [known.removeprefix(section) for known in known_keys if known.startswith(section)]
        names = {known.partition(".")[0] for known in inside}
        if part not in names:
            return f"Unknown key '{key}'.{did_you_mean(part, names, prefix=section)}"
        section += f"{part}."
    return f"Unknown key '{key}'."
