import torch

import cl_lightning as cl


class ExtraTokens(cl.Attachment):
    def __init__(self, prompt: torch.Tensor) -> None:
        self.prompt = prompt

    def tokens(self, block: int, tokens: torch.Tensor) -> torch.Tensor:
        if block > 0:
            return tokens
        return torch.cat([tokens, self.prompt.expand(tokens.shape[0], -1, -1)], dim=1)


class PromptTuning(cl.Method):
    """One prompt for all tasks, and a linear head.

    Args:
        backbone: The pretrained ViT.
        length: Tokens in the prompt.
        epochs: Epochs per task.
        lr: Adam's learning rate.
        callbacks: Boundary callbacks to add, by name.
    """

    scenarios = ("class", "task")

    def __init__(
        self,
        backbone: str,
        length: int = 4,
        epochs: int = 3,
        lr: float = 0.01,
        callbacks: dict[str, cl.BoundaryCallback | None] | None = None,
    ) -> None:
        super().__init__(backbone, callbacks)
        self.epochs, self.lr = epochs, lr
        self.prompt = torch.nn.Parameter(torch.randn(length, self.backbone.width))
        self.head = cl.GrowingHead(self.backbone.width)

    def add_task(self, task: cl.Task) -> None:
        self.head.add_rows(task.classes)

    def stages(self, task: cl.Task) -> list[cl.Stage]:
        def loss(batch: cl.Batch) -> torch.Tensor:
            return self.head.loss(self(batch.inputs), batch.labels, task.classes)

        parameters = [self.prompt, *self.head.parameters_of(task.classes)]
        adam = cl.Recipe(torch.optim.Adam, lr=self.lr)
        return [cl.Stage("train", self.epochs, {"all": parameters}, adam, loss)]

    def features(self, images: torch.Tensor) -> torch.Tensor:
        return self.backbone(images, ExtraTokens(self.prompt))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.features(images))
