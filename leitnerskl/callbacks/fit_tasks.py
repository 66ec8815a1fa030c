"""Reporting epochs to scikit-learn's own callbacks, which ``set_callbacks`` registers."""

from collections.abc import Callable
from typing import Any

from skorch import NeuralNet
from skorch.callbacks import Callback

from leitnerskl._types import State


class FitTaskReporter(Callback):
    """Makes each epoch a subtask of `context`. `arguments` are the estimator, X and y."""

    def __init__(self, context: Any, arguments: State, describe: Callable[[Any], State]) -> None:
        self.context, self.arguments, self.describe = context, arguments, describe

    def on_train_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        self.context.call_on_fit_task_begin(**self.arguments)

    def on_epoch_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        self.task = self.context.subcontext(task_name="epoch")
        self.task.call_on_fit_task_begin(**self._get_arguments(net))

    def on_epoch_end(self, net: NeuralNet, **kwargs: Any) -> None:
        if self.task.call_on_fit_task_end(**self._get_arguments(net)):
            net.training_state_.stop_requested = True

    def on_train_end(self, net: NeuralNet, **kwargs: Any) -> None:
        self.context.call_on_fit_task_end(**self._get_arguments(net))
        self.__dict__.clear()  # The net outlives the fit, and must not hold its data.

    def __getstate__(self) -> State:
        return {}

    def _get_arguments(self, net: NeuralNet) -> State:
        return {**self.arguments, "reconstruction_attributes": self.describe(net)}
