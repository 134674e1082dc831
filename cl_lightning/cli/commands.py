"""The commands by name. Each imports torch inside its body, so that help comes at once."""

from collections.abc import Callable

from cl_lightning.cli.bench import bench
from cl_lightning.cli.cache import cache
from cl_lightning.cli.fit import fit
from cl_lightning.cli.listing import list_bundled
from cl_lightning.cli.prepare import prepare
from cl_lightning.cli.report import report
from cl_lightning.cli.stored.edit import edit
from cl_lightning.cli.stored.evaluate import analyse, evaluate
from cl_lightning.cli.stored.export import export
from cl_lightning.cli.stored.extend import extend
from cl_lightning.cli.stored.predict import predict
from cl_lightning.cli.study import study

COMMANDS: dict[str, Callable[..., None]] = {
    "fit": fit,
    "study": study,
    "prepare": prepare,
    "test": evaluate,
    "analyse": analyse,
    "predict": predict,
    "extend": extend,
    "edit": edit,
    "export": export,
    "report": report,
    "bench": bench,
    "cache": cache,
    "list": list_bundled,
}
