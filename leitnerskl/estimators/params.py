"""The parameters that all estimators share."""

import copy
import os
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer, get_scorer_names

from leitnerskl._checks import check_flag, check_integer, check_number, check_option, is_auto
from leitnerskl._types import State
from leitnerskl.callbacks.lr_schedule import LR_SCHEDULES
from leitnerskl.fitting.params import FitParams
from leitnerskl.fitting.user_callbacks import (
    copy_named_callbacks,
    merge_callback_params,
    validate_callbacks,
)
from leitnerskl.models.module_copy import copy_modules, copy_to_cpu, get_hooked_parameter_names
from leitnerskl.optim.factory import OPTIMIZERS
from leitnerskl.schedules.registry import (
    PREFIX,
    SCHEDULES,
    build_schedule,
    merge_schedule_params,
)

MAX_EPOCHS = 10**6
MAX_LR = 10**6

SHARED_PARAMETERS = """\
data_schedule : str, BaseSchedule or None, default="leitner"
    Which samples each epoch trains on: ``"leitner"``, ``"curriculum"``, ``"rbf"``,
    ``"infobatch"``, ``"random"``, ``"none"`` or a schedule object. Nested names such
    as ``data_schedule__n_boxes`` work on both.
max_epochs : int or None, default=None
    A limit on epochs.
max_passes : float or None, default=None
    A budget of samples, in passes over the training set. Training ends at whichever
    limit comes first. With neither, the length is chosen for the data: as a budget of
    passes, or in epochs for a pretrained model.
batch_size : int or "auto", default="auto"
    The most samples in a step. An epoch's batches are of even size.
gradient_accumulation_steps : int, default=1
    Compute each step's gradient in this many micro-batches, which saves memory. An integer
    `batch_size` is then that of a micro-batch, while ``"auto"`` keeps the size of a step.
lr : float or "auto", default="auto"
    The peak learning rate.
lr_schedule : str, callable, None or "auto", default="auto"
    How the learning rate follows progress, after a short warmup: ``"trapezoid"`` (constant
    for half the fit, then linear to zero), ``"linear"``, ``"cosine"`` or
    ``"linear_by_rows"`` (linear in a forecast of the samples, for a few shrinking epochs;
    the default for texts). ``"constant"`` and None keep it constant. A callable maps
    progress, from 0 to 1, to a factor. A skorch ``LRScheduler`` in `callbacks`
    replaces it.
optimizer : {"auto", "whitened_adamw", "adamw", "adam", "sgd"} or callable, default="auto"
    The optimizer, or a torch optimizer class (``functools.partial`` sets its options).
    ``"auto"`` is `WhitenedAdamW`, but AdamW for pretrained models, tokens, wide sparse input and
    `partial_fit`. The default length suits it, so give another optimizer more passes.
weight_decay : float or "auto", default="auto"
    The optimizer's weight decay. ``"auto"`` is chosen for the data under either AdamW, and can
    rise while the model memorizes samples. Any other optimizer keeps its own default.
criterion : torch.nn.Module, its class or None, default=None
    The loss of the outputs and the class indices, indicators or standardized targets.
    None is cross-entropy, or in regression the squared error. A regressor's criterion must
    depend only on the residual.
early_stopping : bool, default=False
    Stop when `scoring` no longer improves, and restore the best parameters.
scoring : str, callable or None, default="loss"
    What to monitor on a validation set: the criterion, or a scikit-learn scorer such as
    ``"roc_auc"``, which is recorded as ``valid_score``. None is the metric of `score`.
validation_fraction : float or None, default=None
    The fraction of each class to score after each epoch, unless `fit` gets ``X_val``.
    None is a tenth if `early_stopping` or a callback needs one, and otherwise none.
patience : int, default=5
    The number of cycles without an improvement after which to stop. A cycle is at
    least one pass, and ends where the schedule is not in the middle of an oscillation.
warm_start : bool, default=False
    Start from the fitted parameters. The schedule and the learning rate restart.
callbacks : list or None, default=None
    skorch callbacks, or pairs of a name and a callback. Each fit works on copies.
    Scorers see your labels; a batch holds their indices in ``classes_``.
device : str or torch.device, default="auto"
    Where to compute. ``"auto"`` is a GPU if there is one, unless the model is too small to gain.
mixed_precision : bool or "auto", default="auto"
    Train under ``torch.autocast`` with bfloat16. Parameters and predictions stay in float32.
    ``"auto"`` does so for pretrained models on a GPU, and for an MLP's large layers where
    the device is faster with it.
num_workers : int, default=0
    The processes that load images or a ``Dataset``'s items. They do not change the result.
checkpoint_dir : path or None, default=None
    A directory in which to save each finished epoch. The same call of `fit` then
    resumes an interrupted one. It needs an integer `random_state`.
verbose : bool or int, default=False
    Show a progress bar.
random_state : int, RandomState or None, default=None
    Makes fits reproducible. The global generators are left as they were."""

SHARED_ATTRIBUTES = """\
n_passes_ : float
    The samples trained on, in passes over the training set.
n_iter_ : int
    The number of epochs.
history_ : skorch.history.History
    A dict for each epoch; ``history_[:, "n_rows"]`` is a column.
data_schedule_ : BaseSchedule
    The schedule, with its state at the end of the fit.
config_ : dataclass
    The frozen hyperparameters of the latest call, with every ``"auto"`` resolved.
lr_, batch_size_ : float, int
    The peak learning rate and the batch size, as in `config_`.
net_ : skorch.NeuralNet
    The trained net. Its ``module_`` is the torch module."""


@dataclass(kw_only=True, repr=False, eq=False)
class SharedParams(FitParams):
    """Documents and checks the shared parameters, and resolves nested names."""

    _unpickled_hooks: Collection[str] = field(default=(), init=False)

    # Docstring entries that a base class adds to those of each of its estimators.
    _model_parameters_doc = _model_attributes_doc = _task_parameters_doc = _task_attributes_doc = ""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__doc__:
            parameters = cls._model_parameters_doc + cls._task_parameters_doc + SHARED_PARAMETERS
            attributes = cls._task_attributes_doc + cls._model_attributes_doc + SHARED_ATTRIBUTES
            text = cls.__doc__.replace("{shared_parameters}", parameters)
            cls.__doc__ = text.replace("{shared_attributes}", attributes)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters.

        Parameters
        ----------
        deep : bool, default=True
            Add the nested names, also those of a schedule that is given by its name.

        Returns
        -------
        dict
            Values by name.
        """
        params: dict[str, Any] = super().get_params(deep=deep)
        if not deep:
            return params
        if isinstance(self.data_schedule, str) and self.data_schedule in SCHEDULES:
            nested = build_schedule(self.data_schedule).get_params()
            params.update({PREFIX + name: value for name, value in nested.items()})
        for name, callback in copy_named_callbacks(self.callbacks).items():
            params.update({f"callbacks__{name}__{k}": v for k, v in callback.get_params().items()})
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Nested names change copies, never the objects that you passed.

        Parameters
        ----------
        **params
            Values by name.

        Returns
        -------
        self
        """
        params = merge_schedule_params(self.data_schedule, params)
        super().set_params(**merge_callback_params(self.callbacks, params))
        if self._unpickled_hooks:
            replaced = tuple(f"{name}." for name in params)
            self._unpickled_hooks = [n for n in self._unpickled_hooks if not n.startswith(replaced)]
        return self

    def __sklearn_clone__(self) -> Self:
        # skorch lists all attributes of a callback as parameters, so that clone could not
        # rebuild one whose constructor sets any of its own. clone's deep copy also breaks modules.
        names = {"module", "module_params", "criterion"} & self.get_params(deep=False).keys()
        copies = {name: copy_modules(getattr(self, name)) for name in names}
        copies["callbacks"] = copy.deepcopy(self.callbacks)
        template = object.__new__(type(self))
        template.__dict__.update(vars(self) | dict.fromkeys(copies))
        result: Self = BaseEstimator.__sklearn_clone__(template)
        result.__dict__.update(copies)
        if self._unpickled_hooks:
            result._unpickled_hooks = self._unpickled_hooks
        return result

    def __getstate__(self) -> State:
        state = {name: copy_to_cpu(value) for name, value in vars(self).items()}
        hooks = [
            f"{k}.{n}" for k, value in state.items() for n in get_hooked_parameter_names(value)
        ]
        return (
            state | {"_unpickled_hooks": hooks} if hooks else state
        )  # torch does not pickle them.

    def _check_params(self) -> None:
        if self.max_epochs is not None:
            check_integer(self.max_epochs, "max_epochs", 1, MAX_EPOCHS)
        if self.max_passes is not None:
            check_number(self.max_passes, "max_passes", 0, MAX_EPOCHS, "right")
        if not is_auto(self.batch_size):
            check_integer(self.batch_size, "batch_size", 1)
        check_integer(self.gradient_accumulation_steps, "gradient_accumulation_steps", 1, 2**16)
        check_integer(self.num_workers, "num_workers", 0, 2**10)
        if not is_auto(self.lr):
            check_number(self.lr, "lr", 0, MAX_LR, "right")
        if not is_auto(self.weight_decay):
            check_number(self.weight_decay, "weight_decay", 0, MAX_LR)
        if self.lr_schedule is not None and not _is_function(self.lr_schedule):
            options: tuple[str, ...] = ("auto", *LR_SCHEDULES, "constant")
            check_option(self.lr_schedule, "lr_schedule", options, "None, or a callable")
        if not _is_function(self.optimizer) and not _is_subclass(
            self.optimizer, torch.optim.Optimizer
        ):
            options = ("auto", *OPTIMIZERS)
            check_option(self.optimizer, "optimizer", options, "a torch optimizer class")
        if self.criterion is not None and not is_module(self.criterion):
            raise TypeError(
                f"criterion must be a torch.nn.Module, its class or None; got {self.criterion!r}."
            )
        if self.scoring is None or _is_function(self.scoring):
            get_scorer(self.scoring)  # get_scorer refuses a metric that is not a scorer.
        elif not isinstance(self.scoring, str) or self.scoring != "loss":
            check_option(
                self.scoring, "scoring", ["loss", *get_scorer_names()], "None, or a scorer"
            )
        if self.validation_fraction is not None:
            check_number(self.validation_fraction, "validation_fraction", 0, 1, "neither")
        if self.checkpoint_dir is not None and not isinstance(
            self.checkpoint_dir, str | os.PathLike
        ):
            raise TypeError(f"checkpoint_dir must be a path or None; got {self.checkpoint_dir!r}.")
        if not isinstance(self.random_state, np.random.RandomState | None):
            check_integer(self.random_state, "random_state", 0, 2**32 - 1)
        if not isinstance(self.verbose, bool | np.bool_):
            check_integer(self.verbose, "verbose", 0)
        if not is_auto(self.mixed_precision):
            check_flag(self.mixed_precision, "mixed_precision")
        check_flag(self.early_stopping, "early_stopping")
        check_flag(self.warm_start, "warm_start")
        check_integer(self.patience, "patience", 1)
        validate_callbacks(self.callbacks)
        if self._unpickled_hooks:
            raise ValueError(
                f"Pickling (as by n_jobs) dropped the gradient hooks of {self._unpickled_hooks}. "
                "Register them in the module's __init__, and pass its class."
            )
        build_schedule(self.data_schedule)


def is_module(value: object) -> bool:
    """Tell whether `value` is a torch module or a class of one."""
    return isinstance(value, torch.nn.Module) or _is_subclass(value, torch.nn.Module)


def _is_subclass(value: object, parent: type) -> bool:
    return isinstance(value, type) and issubclass(value, parent)


def _is_function(value: object) -> bool:
    return callable(value) and not isinstance(value, type)
