"""`cl-lightning list`."""

import inspect
from collections.abc import Sequence

import cl_lightning
from cl_lightning.backbone.loading.names import PRESETS
from cl_lightning.backbone.loading.published import PUBLISHED
from cl_lightning.cli.parser import CommandParser
from cl_lightning.config.files import bundled_configs, summary_of
from cl_lightning.methods.bases.method import Method


def shipped_methods() -> list[type[Method]]:
    """Return the methods that the package exports, without their bases."""
    exported = [getattr(cl_lightning, name) for name in sorted(cl_lightning.__all__)]
    methods = [x for x in exported if isinstance(x, type) and issubclass(x, Method)]
    return [x for x in methods if ".bases." not in x.__module__]


def list_bundled(arguments: Sequence[str]) -> None:
    """List the bundled configs, the methods and the backbone presets."""
    CommandParser("list", list_bundled).parse_args(arguments)
    configs = {name: summary_of(path) for name, path in bundled_configs().items()}
    methods = {x.__name__: (inspect.getdoc(x) or "").splitlines()[0] for x in shipped_methods()}
    for title, rows in {
        "Configs (--config NAME)": configs,
        "\nMethods (--model NAME)": methods,
        "\nBackbone presets (--model.backbone NAME)": PRESETS
        | {name: file.url for name, file in PUBLISHED.items()},
    }.items():
        print(title)
        for name, text in rows.items():
            print(f"  {name:<{max(map(len, rows))}}  {text}")
