"""Shortens jsonargparse's nested error reports to the key at fault and its mend."""

import importlib
import inspect
import re
from collections.abc import Iterable

from jsonargparse import ArgumentParser

from cl_lightning.core.errors import UserError, did_you_mean


def explain(report: str, known_keys: Iterable[str]) -> UserError:
    """Turn a report into a message. `known_keys` are the parser's own, dotted."""
    if report.endswith("required: model"):
        return UserError("No method is set. Give model.class_path, or --model METHOD.")
    keys = [x for x in re.findall(r'Parser key "([^"]+)"', report) if x != "config"]
    # A list may also be given as the name of a file, which is never what went wrong.
    report = re.sub(r"(?m)^.*Expected a path but .*$", "", report)
    if keys and (missing := re.search(r"arguments are required: (.*)", report)):
        return UserError(f"An entry of {keys[0]} lacks its {missing[1]}.")
    if keys and (bare := re.search(r"Expected a dot import path string: (.*)", report)):
        return UserError(f"{keys[0]} holds '{bare[1]}', where an entry with keys is expected.")
    unknown = re.search(
        r"(?:Option '|[Uu]nrecognized arguments: --|does not accept option ')([^\s'=]+)", report
    )
    if unknown:
        name = unknown[1]
        if classes := re.findall(r"class_path '([^']+)'", report[: unknown.start()]):
            hint = did_you_mean(name, _arguments_of(classes[-1]))
            return UserError(f"{classes[-1].rpartition('.')[2]} has no setting '{name}'.{hint}")
        group = re.search(r"Group '([^']+)'", report)
        name = ".".join([group[1]] if group else keys) + f".{name}" if group or keys else name
        return UserError(f"Unknown key '{name}'.{_nearest_key(name, [*known_keys, 'extends'])}")
    if keys and (
        expected := re.findall(r"Expected (?:an? )?(.+?)(?:\. Got value: (.*))?$", report, re.M)
    ):
        given = [
            *(value for _, value in expected if value),
            *re.findall(r"Given value: (.*)", report),
        ]
        kinds = dict.fromkeys(_plain(kind) for kind, _ in expected)
        if len(keys) > 1:
            # The outer levels of a nested report each add "or null", whatever the key takes.
            kinds.pop("null", None)
        value = given[0] if given else ""
        hint = did_you_mean(value, re.findall(r"'(\w+)'", " ".join(kinds)))
        return UserError(f"{'.'.join(keys)} is '{value}', but must be {' or '.join(kinds)}.{hint}")
    return UserError(report)


def _plain(kind: str) -> str:
    kind = re.sub(r"<class '(?:[\w.]+\.)?(\w+)'>", r"\1", kind)
    kind = re.sub(r"typing\.Literal\[(.*)\]", r"one of \1", kind)
    words = {"NoneType": "null", "int": "a whole number", "float": "a number", "str": "text"}
    return (words | {"bool": "true or false"}).get(kind, kind)


def _nearest_key(name: str, known: list[str]) -> str:
    """Suggest the same key in another section, or else mend the first part that is unknown."""
    parts = name.split(".")
    if moved := [key for key in known if key.rpartition(".")[2] == parts[-1]]:
        return f" Did you mean '{moved[0]}'?"
    section = ""
    for part in parts:
        inside = [key.removeprefix(section) for key in known if key.startswith(section)]
        if part not in (names := {key.partition(".")[0] for key in inside}):
            return did_you_mean(part, names, prefix=section)
        section += f"{part}."
    return ""


def _arguments_of(path: str) -> list[str]:
    module, _, name = path.rpartition(".")
    cls = getattr(importlib.import_module(module), name)
    if not inspect.isclass(cls):
        return []
    return ArgumentParser().add_class_arguments(cls, fail_untyped=False)
