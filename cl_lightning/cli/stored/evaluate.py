"""`cl-lightning test` and `cl-lightning analyse`, which score a run on the same images."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from cl_lightning.cli.flags import (
    AllowedImports,
    CkptPath,
    Flag,
    FrozenPrecisionChoice,
    MovedBackbone,
)


@dataclass(frozen=True)
class DataFlags:
    """Which images are scored, and how they are read. What is None stays as in the run."""

    root: Annotated[
        str | None, Flag("Other labelled images, or where the run's have moved.", "PATH")
    ] = None
    source: Annotated[
        Literal["folder", "manifest"] | None,
        Flag("Read data.root so, whatever the run read.", "{folder,manifest}"),
    ] = None
    skip_unreadable: Annotated[bool | None, Flag("Leave out broken images.", "BOOL")] = None
    path_column: Annotated[str | None, Flag("A manifest's column of paths.", "NAME")] = None
    label_column: Annotated[str | None, Flag("Its column of classes.", "NAME")] = None
    split_column: Annotated[str | None, Flag("Its column of splits, or none.", "NAME")] = None
    group_column: Annotated[
        str | None, Flag("Its column that groups the shots of one thing.", "NAME")
    ] = None
    image_folder: Annotated[str | None, Flag("Where its paths start.", "PATH")] = None
    image_suffix: Annotated[str | None, Flag("What its paths lack, such as .jpg.", "SUFFIX")] = None
    encoding: Annotated[str | None, Flag("Its encoding, if that is not Unicode.", "NAME")] = None
    strict_manifest: Annotated[
        bool | None, Flag("Refuse its columns and cells that could be read in two ways.", "BOOL")
    ] = None
    batch_size: Annotated[int | None, Flag("The global batch.", "N")] = None
    num_workers: Annotated[int | None, Flag("Loader processes per device.", "N")] = None


@dataclass(frozen=True)
class DeviceFlags:
    """Where, and in which precision, the images are scored."""

    accelerator: Annotated[str, Flag("cpu, gpu, mps or auto.", "KIND")] = "auto"
    precision: Annotated[str | None, Flag("By default, the run's.", "KIND")] = None
    frozen_precision: FrozenPrecisionChoice = "run"


@dataclass(frozen=True)
class ClusterFlags(DeviceFlags):
    """The same, on any number of devices."""

    devices: Annotated[str, Flag("Devices per node.", "N")] = "1"
    num_nodes: Annotated[int, Flag("Nodes.", "N")] = 1


def evaluate(
    ckpt_path: CkptPath,
    data: DataFlags,
    trainer: ClusterFlags,
    backbone: MovedBackbone = None,
    imports: AllowedImports = (),
) -> None:
    """Score a run on the stream that it learned, or on other labelled images."""
    from cl_lightning.cli.printing import print_cross_validation, print_test_results
    from cl_lightning.cli.stored.scoring import open_for_scoring
    from cl_lightning.runs.cross_validation import cross_validation_results

    run = open_for_scoring(ckpt_path, backbone, imports, asdict(data), asdict(trainer))
    if run.data is None:
        estimate = cross_validation_results(run.method, run.stored.state)
        if estimate and run.trainer.is_global_zero:
            print("This run has no held-out image at hand. --data.root names others to test on.")
            print_cross_validation(estimate)
        return
    results = run.trainer.test(run.method, run.data)
    if run.trainer.is_global_zero:
        print_test_results(results)


def analyse(
    ckpt_path: CkptPath,
    out: Annotated[str, Flag("Gets index.html, CSV files and plots.", "FOLDER")],
    data: DataFlags,
    trainer: DeviceFlags,
    photos: Annotated[bool, Flag("Put the photos of the worst mistakes on the page.")] = False,
    overwrite: Annotated[bool, Flag("Replace an earlier analysis.")] = False,
    backbone: MovedBackbone = None,
    imports: AllowedImports = (),
) -> None:
    """Explain a run: classes, confusions, routing, calibration, mistakes, doubtful labels."""
    from cl_lightning.cli.stored.scoring import open_for_scoring
    from cl_lightning.inference.analysis import examine, examine_learned
    from cl_lightning.inference.cleaning import learned_images
    from cl_lightning.inference.image_edits import learned_folders
    from cl_lightning.reporting.analysis import analysis_files, headline
    from cl_lightning.reporting.files import refuse_taken, write_files

    folder = Path(out).expanduser().absolute()
    if not overwrite:
        refuse_taken(folder, ["index.html", "classes.csv"])
    path = Path(ckpt_path).expanduser().absolute()
    name = path.name if path.is_dir() else f"{path.parent.name}/{path.name}"
    run = open_for_scoring(ckpt_path, backbone, imports, asdict(data), asdict(trainer))
    learned = learned_images(run.method, learned_folders(run.stored.checkpoint), photos)
    if run.data is None:
        assert learned is not None
        analysis = examine_learned(run.method, learned, name)
    else:
        with run.trainer.inference_context(run.method, run.data.pipeline) as passes:
            analysis = examine(run.method, run.readouts, run.data, passes, name, with_photos=photos)
        analysis = replace(analysis, learned=learned)
    write_files(folder, analysis_files(analysis), overwrite)
    for label, value in headline(analysis).items():
        print(f"{label}: {value}")
