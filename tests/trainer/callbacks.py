"""Lightning callbacks that the command line of a test can name."""

from lightning.pytorch import Callback


class Logs(Callback):
    def on_test_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        self.log("hits", 100 * (outputs.argmax(1) == batch.labels).float().mean())
        pl_module.log_dict({"images": len(batch.labels)}, reduce_fx="sum")
        self.log("quiet", 1, logger=False)

    def on_validation_epoch_end(self, trainer, pl_module):
        self.log("twice", 2 * trainer.callback_metrics["val_loss"])


class Remembers(Callback):
    evaluations = 0

    def on_test_end(self, trainer, pl_module):
        self.evaluations += 1

    def on_save_checkpoint(self, trainer, pl_module, checkpoint):
        checkpoint["evaluations"] = self.evaluations

    def on_load_checkpoint(self, trainer, pl_module, checkpoint):
        self.evaluations = checkpoint["evaluations"]
