"""`cl-lightning list`."""

from typing import Any

import cl_lightning
from cl_lightning.backbone.loading.published import PRESETS, PUBLISHED
from cl_lightning.cli.parser import Given
from cl_lightning.config.files import bundled_configs, bundled_studies, summary_of
from cl_lightning.config.outline import method_summaries


def shipped_methods() -> list[Any]:
    """Import the methods that the package exports, without their bases."""
    return [getattr(cl_lightning, name) for name in method_summaries()]


def list_bundled(given: Given) -> None:
    configs = {name: summary_of(path) for name, path in bundled_configs().items()}
    for title, rows in {
        "Configs (--config NAME)": configs,
        "\nStudies (study --config NAME)": {k: summary_of(x) for k, x in bundled_studies().items()},
        "\nMethods (--model NAME)": method_summaries(),
        "\nBackbone presets (--model.backbone NAME)": PRESETS
        | {name: file.url for name, file in PUBLISHED.items()},
    }.items():
        print(title)
        for name, text in rows.items():
            print(f"  {name:<{max(map(len, rows))}}  {text}")
