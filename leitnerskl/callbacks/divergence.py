"""An error for a fit that diverges, which would otherwise predict one class."""

from itertools import filterfalse
from typing import Any

import torch
from skorch import NeuralNet
from skorch.callbacks import Callback

MAX_LOSS_GROWTH = 1e4
ADVICE = "Lower lr, or scale the features."


class DivergenceCheck(Callback):
    """Raises when the loss explodes, or a parameter is not finite."""

    def on_train_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        self.max_loss_: float | None = None

    def on_batch_end(self, net: NeuralNet, training: bool = False, **kwargs: Any) -> None:
        for loss in net.new_losses_ if training else ():
            if self.max_loss_ is None:
                self.max_loss_ = MAX_LOSS_GROWTH * max(1, abs(loss))
            if not loss < self.max_loss_:
                epoch = len(net.history)
                raise ValueError(
                    f"Training diverged in epoch {epoch}: the loss is {loss:.3g}. {ADVICE}"
                )

    def on_train_end(self, net: NeuralNet, **kwargs: Any) -> None:
        parameters = filterfalse(torch.nn.parameter.is_lazy, net.module_.parameters())
        if not all(parameter.isfinite().all() for parameter in parameters):
            raise ValueError(f"Training diverged: the parameters are not finite. {ADVICE}")
