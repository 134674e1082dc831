"""The reference pages, read from the docstrings, the parsers and the bundled configs."""

import html
import inspect
import re
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout, suppress
from io import StringIO

import cl_lightning as cl
from cl_lightning.cli.commands import COMMANDS
from cl_lightning.cli.listing import shipped_methods
from cl_lightning.cli.main import main
from cl_lightning.config.files import bundled_configs, bundled_studies, summary_of
from cl_lightning.reporting.runs import label_of
from cl_lightning.studies.spec import read_study

#: The sections of the API, by the folder or file that a name comes from. The first that fits wins.
SECTIONS = {
    "reference/parts.md": (
        "Parts of a method",
        {
            "Bases": "methods.bases",
            "Boundary callbacks": r"callbacks|methods\.(?!hide_prompt\.router)",
            "Readouts": "readouts",
            "Building blocks": "nn|backbone|methods",
            "Tasks, stages and recipes": r"core\.(task|stage|recipe|boundary|settings)",
            "The contract": "contract",
        },
    ),
    "reference/api.md": (
        "Training and using runs",
        {"Training": "trainer", "Data": "data", "Inference": "inference|runs", "Errors": "core"},
    ),
}


def pages() -> dict[str, str]:
    """Return each page's Markdown by its path."""
    return {
        "reference/commands.md": commands(),
        "reference/settings.md": settings(),
        "reference/configs.md": configs(),
        "reference/published.md": published(),
        **api(),
    }


def api() -> dict[str, str]:
    modules = {x: getattr(cl, x).__module__.partition(".")[2] for x in sorted(cl.__all__)}

    def entry(name: str, **options: object) -> str:
        lines = "".join(f"\n        {key}: {x}" for key, x in options.items())
        return f"::: cl_lightning.{modules.pop(name)}.{name}\n    options:{lines}"

    intro = "Each is `cl_lightning.NAME`, and its arguments are its `model` settings."
    entries = (entry(x.__name__, heading_level=2, members="false") for x in shipped_methods())
    found = {"reference/methods.md": ["# Methods' settings", intro, *entries]}
    for path, (title, sections) in SECTIONS.items():
        found[path] = [f"# {title}", "Each is `cl_lightning.NAME`. What is not listed may move."]
        for heading, pattern in sections.items():
            names = [name for name, module in modules.items() if re.match(pattern, module)]
            found[path] += [f"## {heading}", *(entry(x, heading_level=3) for x in names)]
    if modules:
        raise ValueError(f"No section of the reference takes {', '.join(modules)}.")
    return {path: "\n\n".join(parts) for path, parts in found.items()}


def commands() -> str:
    parts = (f"## {name}\n\n```text\n{_printed(name, '--help')}```" for name in COMMANDS)
    return "\n\n".join(["# Commands", *parts])


def settings() -> str:
    parts = [
        "# Settings",
        "The flags of `fit`, and keys of a config. [Methods](methods.md) add theirs, "
        "and [most of Lightning's](../configuration.md) work too.",
    ]
    for topic, cls in (("data", cl.TaskStreamDataModule), ("trainer", cl.StreamTrainer)):
        text = _printed("fit", "--help", topic)
        entries = re.findall(r"(?m)^  --([\w.]+).*?(?:  +(.*))?\n((?:   .*\n)*)", text)
        # What Lightning says of its own keys does not always hold for a stream.
        own = inspect.signature(cls).parameters
        entries = [x for x in entries if x[0].partition(".")[2].partition(".")[0] in own]
        found = (_setting(key, " ".join(rest)) for key, *rest in entries)
        parts += [f"## {topic}", _table(["key", "meaning", "default"], filter(None, found))]
    return "\n\n".join(parts)


def _setting(key: str, text: str) -> list[str] | None:
    """Turn a flag's help into a row. Of its type, only the choices are worth a reader's time."""
    if not (found := re.fullmatch(r"(.*)\(type: (.*), default: (.*)\)", " ".join(text.split()))):
        return None
    meaning, hint, default = found.groups()
    choices = ", ".join(f"`{x}`" for x in re.findall(r"'([\w-]+)'", hint) * ("Literal" in hint))
    default = default.partition(", known subclasses")[0]
    return [f"`{key}`", _plain(meaning) + f" Choices: {choices}." * bool(choices), f"`{default}`"]


def configs() -> str:
    parts = ["# Bundled configs"]
    for command, files in (("study", bundled_studies()), ("fit", bundled_configs())):
        rows = ([f"`{name}`", _plain(summary_of(path))] for name, path in files.items())
        parts += [f"## For {command}", _table(["`--config`", "is"], rows)]
    return "\n\n".join(parts)


def published() -> str:
    parts = [
        "# Published figures",
        "These are the authors' own, as each bundled study prints them beside its runs. "
        "[What is verified](../verified.md) says which have been reproduced.",
    ]
    for name, path in bundled_studies().items():
        if not (study := read_study(name)).published:
            continue
        rows: dict[str, dict[str, str]] = {}
        for (_, row, column), figures in study.published.items():
            rows.setdefault(row, {})[column] = " / ".join(f"{x:g}" for x in figures)
        columns = [x for x in study.data if any(x in cells for cells in rows.values())]
        sources = "; ".join(dict.fromkeys(source for source, _, _ in study.published))
        lines = ([row, *(cells.get(x, "") for x in columns)] for row, cells in rows.items())
        parts += [
            f"## {name}",
            f"{_plain(summary_of(path))} Source: {sources}.",
            f"Figures: {' / '.join(map(label_of, study.metrics))}.",
            _table(["", *columns], lines),
        ]
    return "\n\n".join(parts)


def _printed(*arguments: str) -> str:
    with redirect_stdout(StringIO()) as text, suppress(SystemExit):
        main(arguments)
    return text.getvalue()


def _plain(text: str) -> str:
    """Keep text from being read as Markdown, but for its code spans."""
    parts = " ".join(text.split()).split("`")
    parts[::2] = [re.sub(r"[][|*_]", r"\\\g<0>", html.escape(x, quote=False)) for x in parts[::2]]
    return "`".join(parts)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
