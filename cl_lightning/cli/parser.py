"""The parsers behind the commands' flags."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from cl_lightning.core.errors import UserError, did_you_mean

#: What a command line gave, by flag. "rest" holds the flags that are left to the parser of `fit`.
Given = dict[str, Any]

_TOPICS = ("data", "trainer", "model", "all")
_USUAL_FLAGS = """
  --config NAME_OR_FILE            An experiment. Further ones lie over it: --config fast.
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
  --data.scenario KIND             What tasks bring: class, domain or task.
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


class CommandParser(argparse.ArgumentParser):
    """Raises mistakes as `UserError`."""

    def read(self, arguments: Sequence[str]) -> Given:
        return vars(self.parse_intermixed_args(arguments))

    def error(self, message: str) -> NoReturn:
        unknown = message.partition("unrecognized arguments: ")[2].split()[:1]
        flags = self._option_string_actions
        hint = did_you_mean(unknown[0].partition("=")[0], flags) if unknown else ""
        raise UserError(f"{message}.{hint} See `{self.prog} --help`.")


class OpenParser(CommandParser):
    """Takes the flags of `fit` beside its own."""

    def read(self, arguments: Sequence[str]) -> Given:
        parsed, rest = self.parse_known_args(arguments)
        return vars(parsed) | {"rest": self._checked(rest)}

    def _checked(self, arguments: Sequence[str]) -> Sequence[str]:
        from cl_lightning.config.outline import refuse_unknown_flags  # `--help` need not wait.

        refuse_unknown_flags(arguments, [x.lstrip("-") for x in self._option_string_actions])
        return arguments


class ConfigParser(OpenParser):
    """Answers what needs no library, and leaves the flags to `FitParser`."""

    def read(self, arguments: Sequence[str]) -> Given:
        if not arguments:
            raise UserError(f"Give an experiment, as in: {self.prog} --config quickstart")
        if any(word.startswith("--ckpt_path") for word in arguments):
            raise UserError(
                "fit resumes by itself: give the run as --trainer.default_root_dir. "
                "To add tasks to a run, use extend."
            )
        topic = None
        for word, following in zip(arguments, [*arguments[1:], ""], strict=True):
            flag, _, value = word.partition("=")
            if flag in ("-h", "--help") and (topic := value or following) not in _TOPICS:
                print(f"usage: {self.prog} --config EXPERIMENT [--KEY VALUE ...]\n")
                print(self.description, _USUAL_FLAGS, sep="\n")
                self.exit()
        if topic == "all":
            print(self.format_help().partition("options:\n")[2].partition("\n")[2], end="")
        if topic:
            return vars(self.parse_args([])) | {"rest": arguments, "help": topic}
        return super().read(arguments) | {"help": None}
