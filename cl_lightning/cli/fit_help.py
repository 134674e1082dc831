"""The help of `fit` and `prepare`: the usual flags at once, and all others by topic."""

from collections.abc import Sequence

from cl_lightning.cli.flags import Command

_SECTIONS = ("trainer", "model", "data")
_USUAL_FLAGS = """
  --config NAME_OR_FILE            A config. Repeat the flag to add overlays, such as fast.
  --print_config                   Print all settings, and stop.
  --seed_everything N              The run's seed. By default 1.
  --experiment NAME                Names the default run folder and the W&B group.
  --overwrite                      Replace the run that the folder holds.
  --accept_changed_code            Go on with a run although your own code has been edited.
  --import MODULE                  Import a module of your own first.

  --model NAME                     The method: one of ours, or MODULE.CLASS of your own.
  --model.backbone NAME            A preset, a timm name, a repository, a folder or a file.
  --model.epochs N                 Epochs for each task.
  --model.recipe.optimizer NAME    Another optimiser, such as AdamW.

  --data.source NAME               folder, manifest, or a data set such as cifar100.
  --data.root PATH                 The images' folder, or a CSV manifest.
  --data.scenario KIND             What tasks bring: class, domain or task. Or blurry.
  --data.num_tasks N               The number of tasks.
  --data.validation_fraction X     Score on this share of the training images, not the test images.
  --data.max_images_per_class N    Train on a part of the data.
  --data.image_size N              The side of the square that the backbone sees.
  --data.batch_size N              The global batch, shared among all devices.
  --data.num_workers N             Loader processes for each device.

  --trainer.default_root_dir RUN   The run folder. By default runs/EXPERIMENT-seedN.
  --trainer.accelerator KIND       cpu, gpu, mps or auto.
  --trainer.devices N              Devices on each node.
  --trainer.num_nodes N            Nodes.
  --trainer.precision KIND         32-true, bf16-mixed or 16-mixed.
  --trainer.readouts LIST          Further heads on the same features: [means, ridge].
  --trainer.logger false           Log to metrics.csv alone, without W&B.
  --trainer.fast_dev_run true      Try two tasks with one batch each, and keep nothing.

More: --help data, --help trainer, --help all, and --model.help NAME for a method's settings.
`cl-lightning list` names the configs, the methods and the backbones."""


def help_topic(words: Sequence[str]) -> str | None:
    """Return the word after `--help`, which may be empty, or None if no help is asked for."""
    for word, next_word in zip(words, [*words[1:], ""], strict=False):
        flag, _, value = word.partition("=")
        if flag in ("-h", "--help"):
            return value or next_word
    return None


def print_fit_help(command: Command, topic: str) -> None:
    """Print the flags of one section, or of "all". Any other topic gives the short help."""
    if topic not in (*_SECTIONS, "all"):
        print(f"usage: {command.parser.prog} --config EXPERIMENT [--KEY VALUE ...]\n")
        print(command.summary, _USUAL_FLAGS, sep="\n")
        return

    from cl_lightning.config.fit_config import fit_parser, section_parser

    if topic == "all":
        command.parser.print_help()
        fit_parser().print_help()
    else:
        section_parser([topic]).print_help()
