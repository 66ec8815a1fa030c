"""The steps of fit and partial_fit, and the hooks that an estimator supplies for them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.callback import CallbackSupportMixin
from skorch.history import History

from leitnerskl._checks import check_per_sample
from leitnerskl._types import Floats, State
from leitnerskl.callbacks.fit_tasks import FitTaskReporter
from leitnerskl.checkpoint.callback import CheckpointCallback
from leitnerskl.checkpoint.file_format import FORMAT
from leitnerskl.data.samples import SampleSet
from leitnerskl.data.sources import ArraySource
from leitnerskl.diagnostics.report import get_pandas_index
from leitnerskl.fitting import user_callbacks
from leitnerskl.fitting.config import TrainingConfig
from leitnerskl.fitting.continuation import Continuation
from leitnerskl.fitting.defaults import FitContext, resolve_validation_fraction
from leitnerskl.fitting.fit_data import (
    FitData,
    attach_weight,
    describe_call,
    split_samples,
    validate_groups,
    validate_sample_weight,
)
from leitnerskl.fitting.job import Model, TrainingJob, transform_samples
from leitnerskl.fitting.params import FitParams
from leitnerskl.fitting.placement import is_small_fit, resolve_placement
from leitnerskl.fitting.resume import describe_module, open_checkpoint
from leitnerskl.models.module_copy import copy_modules
from leitnerskl.sampling.agreement import check_agreement
from leitnerskl.sampling.distributed import join_process_group
from leitnerskl.sampling.sampler import ScheduledBatchSampler
from leitnerskl.tasks.base import Task
from leitnerskl.training.net import ScheduledNet
from leitnerskl.training.rng import build_rng, lock_global_rngs, seed_global_rngs

# What X is for: a first call of fit or of partial_fit, a later call, or a validation set.
type Stage = Literal["fit", "partial_fit", "continue", "validate"]


class FitProcedure(CallbackSupportMixin, FitParams, ABC):
    """Validates a call's data, builds or continues the model, runs the job and keeps results."""

    net_: ScheduledNet
    config_: TrainingConfig
    history_: History
    n_iter_: int
    n_passes_: float
    _continuation: Continuation
    # Whether ``device="auto"`` means the CPU for the fitted model.
    _is_small = False

    # The hooks of a subclass. Only those that validate X set fitted attributes.

    @abstractmethod
    def _validate_X(self, X: Any, reset: bool) -> Any:
        """Check X, and return it as an object with a ``shape`` whose rows can be indexed."""

    @abstractmethod
    def _encode_targets(
        self, y: ArrayLike, weight: Floats, task: Task | None
    ) -> tuple[Task, NDArray[Any], Floats]:
        """Return `task` or a new one, the encoded y, and each sample's final weight."""

    @abstractmethod
    def _get_task_attributes(self, task: Task) -> State:
        """Return the fitted attributes that describe `task`."""

    @abstractmethod
    def _build_model(self, task: Task, samples: SampleSet) -> Model:
        """Return the module that a fit starts from, and a preprocessor fitted on `samples`."""

    @abstractmethod
    def _resolve_config(self, context: FitContext, model: Model) -> TrainingConfig:
        """Return the hyperparameters, by the rules of `defaults`."""

    def _validate_training_X(self, X: Any, stage: Stage, sample_weight: Any, groups: Any) -> Any:
        """Check the X of a call that trains, from which a subclass may learn its columns."""
        return self._validate_X(X, reset=stage != "continue")

    def _restore_samples(self, job: TrainingJob, data: FitData, saved: State) -> TrainingJob:
        """Return `job` with X converted as it was for the checkpoint `saved`."""
        return job

    def _copy_model(self, samples: SampleSet) -> Model:
        """Return the model that a warm start or partial_fit continues on `samples`."""
        return Model(copy_modules(self.net_.module_), self.net_.preprocessor)

    def _restore_model(self, job: TrainingJob, saved: State) -> Model:
        """Return the model of `job` with the preprocessing of the checkpoint `saved`."""
        return Model(job.model.module, job.model.preprocessor.restore_state(saved["preprocessing"]))

    def _describe_model(self, job: TrainingJob) -> State:
        """Return what identifies the starting model in a fingerprint, besides the parameters."""
        return describe_module(job.model.module)

    def _prepare_training(self, job: TrainingJob) -> AbstractContextManager[object]:
        """Return a context for the length of the training."""
        return nullcontext()

    @abstractmethod
    def _check_params(self) -> None:
        """Raise if a parameter is invalid."""

    # The paths of a fit.

    def _fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        difficulty: ArrayLike | None,
        groups: ArrayLike | None,
        validation: tuple[Any, ArrayLike | None, ArrayLike | None],
    ) -> None:
        reporter = self._build_reporter(X, y)
        with self._enter_training():
            with join_process_group().share_errors():
                self._check_params()
                is_warm = self.warm_start and self.__sklearn_is_fitted__()
                task = self.net_.task if is_warm else None
                data = self._validate_fit_data(
                    X, y, sample_weight, task, "continue" if is_warm else "fit", difficulty, groups
                )
                if any(each is not None for each in validation):
                    samples = self._validate_validation_set(*validation, data.task)
                    data = data._replace(validation=samples, tables=(X, validation[0]))
            (self._continue_training if is_warm else self._start_training)(
                data._replace(reporter=reporter), False
            )

    def _start_training(self, data: FitData, is_partial_fit: bool) -> None:
        rng = self._build_rng(stream=0)
        continuation = Continuation(split_seed=int(rng.integers(2**31)))
        build_model = partial(self._build_model, data.task)
        self._train(data, build_model, continuation, [], rng, is_partial_fit)

    def _continue_training(self, data: FitData, is_partial_fit: bool) -> None:
        rng, history = self._build_rng(stream=self.n_iter_), list(self.net_.history)
        self._train(data, self._copy_model, self._continuation, history, rng, is_partial_fit)

    def _build_rng(self, stream: int) -> np.random.Generator:
        return join_process_group().broadcast(build_rng(self.random_state, stream))

    def _partial_fit(
        self,
        X: Any,
        y: ArrayLike,
        weight: ArrayLike | None,
        task: Task | None,
        reporter: FitTaskReporter,
    ) -> None:
        is_fitted = self.__sklearn_is_fitted__()
        with join_process_group().share_errors():
            data = self._validate_fit_data(
                X, y, weight, task, "continue" if is_fitted else "partial_fit"
            )
        data = data._replace(reporter=reporter)
        if not is_fitted:
            self._start_training(data, is_partial_fit=True)
            return
        history, n_passes = self.history_, self.n_passes_
        self._continue_training(data, is_partial_fit=True)
        self.n_iter_, self.n_passes_ = len(history) + 1, n_passes + self.n_passes_
        history.append({**self.history_[-1], "epoch": self.n_iter_, "passes": self.n_passes_})
        self.history_ = history

    def _resume(self, job: TrainingJob, data: FitData) -> TrainingJob:
        """Return `job` with a checkpoint callback, and with any saved config and preprocessing."""
        directory, saved = open_checkpoint(job, self._describe_model(job), data)
        if saved is not None:
            job = replace(job, config=TrainingConfig(**saved["config"]))
            job = self._restore_samples(job, data, saved)
            job = job.with_model(self._restore_model(job, saved))
        header = {
            "config": asdict(job.config),
            "preprocessing": job.model.preprocessor.get_state(),
            "origin_format": saved["origin_format"] if saved else FORMAT,
        }
        return replace(job, checkpoint=CheckpointCallback(directory, header, saved))

    def _train(
        self,
        data: FitData,
        get_model: Callable[[SampleSet], Model],
        continuation: Continuation,
        history: list[State],
        rng: np.random.Generator,
        is_partial_fit: bool,
    ) -> None:
        if (group := join_process_group()).size > 1:
            with group.share_errors():
                values = describe_call(self, data)
            check_agreement(group, values | {"the earlier epochs": len(history)})
        training, validation = data.samples, None
        callbacks = user_callbacks.copy_named_callbacks(self.callbacks)
        if is_partial_fit:
            callbacks = user_callbacks.drop_validation_callbacks(callbacks)
            continuation, training = continuation.normalize_chunk_weights(
                training, data.mean_weight
            )
        else:
            fraction = resolve_validation_fraction(self, list(callbacks.values()))
            training, validation = split_samples(data, fraction, continuation.split_seed)
        first_epochs = user_callbacks.adapt_callbacks(
            callbacks, data.task, continuation.callback_first_epochs, len(history)
        )
        with ExitStack() as stack:
            seed = int(rng.integers(2**31))
            with lock_global_rngs():  # The initial weights do not depend on other threads' fits.
                stack.enter_context(seed_global_rngs(seed, torch.device("cpu")))
                model = get_model(training)
            self._is_small = is_small_fit(model.module, training)
            device, group = resolve_placement(self.device, self._is_small)
            if device.type != "cpu":
                stack.enter_context(seed_global_rngs(seed, device))
            training, validation = transform_samples(model, training, validation)
            context = FitContext(
                self,
                list(callbacks.values()),
                data.task,
                training,
                device,
                is_partial_fit,
                bool(history),
            )
            job = TrainingJob(
                params=self,
                config=group.broadcast(self._resolve_config(context, model)),
                task=data.task,
                model=model,
                training=training,
                validation=validation,
                callbacks=callbacks,
                continuation=replace(continuation, callback_first_epochs=first_epochs),
                history=history,
                device=device,
                group=group,
                seed=int(rng.integers(2**31)),
                is_partial_fit=is_partial_fit,
                reporter=data.reporter,
            )
            if self.checkpoint_dir is not None and not is_partial_fit:
                job = self._resume(job, data)
            with self._prepare_training(job):
                net, sampler = job.run()
        self._set_fitted_attributes(job, net, sampler, data)

    def _build_reporter(self, X: Any, y: ArrayLike) -> FitTaskReporter:
        def describe_net(net: ScheduledNet) -> State:
            return {"net_": net, "config_": None, **self._get_task_attributes(net.task)}

        context = self._init_callback_context(max_subtasks=None)
        return FitTaskReporter(context, {"estimator": self, "X": X, "y": y}, describe_net)

    def _set_fitted_attributes(
        self, job: TrainingJob, net: ScheduledNet, sampler: ScheduledBatchSampler, data: FitData
    ) -> None:
        """Keep the results, none of which references the data."""
        self.__dict__.update(self._get_task_attributes(job.task))
        self.net_, self.config_, self.data_schedule_ = net, job.config, sampler.data_schedule_
        self.lr_, self.batch_size_ = job.config.lr, job.config.batch_size
        self.n_iter_, self.n_passes_ = sampler.clock.epochs_done, net.n_passes_
        self.history_ = History(
            record if record["epoch"] == epoch else {**record, "epoch": epoch}
            for epoch, record in enumerate(net.history[-self.n_iter_ :], start=1)
        )
        self._continuation = job.continuation.capture(net, job.is_partial_fit)
        net.optimizer_.state.clear()
        self._report_state: State = {
            "dynamics": vars(sampler.dynamics),
            "training_indices": job.training.source_indices,
            "n_samples": len(job.training.source),
            "pandas_index": data.pandas_index,
        }

    def _validate_fit_data(
        self,
        X: Any,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None,
        task: Task | None,
        stage: Stage,
        difficulty: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> FitData:
        if stage == "validate":
            source = ArraySource(self._validate_X(X, reset=False))
        else:
            source = ArraySource(self._validate_training_X(X, stage, sample_weight, groups))
        if y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        weight, max_weight = validate_sample_weight(sample_weight, len(source))
        frequency = weight if np.ptp(weight) else None
        task, targets, weight = self._encode_targets(y, weight, task)
        samples = SampleSet(source, targets, frequency=frequency)
        if difficulty is not None:
            samples.difficulty = check_per_sample(difficulty, "difficulty", len(source)).copy()
        if groups is not None:
            samples.groups = validate_groups(groups, len(source))
        samples, mean_weight = attach_weight(samples, weight)
        return FitData(task, samples, max_weight * mean_weight, get_pandas_index(X, y), (X,))

    def _validate_validation_set(
        self, X: Any, y: ArrayLike | None, weight: ArrayLike | None, task: Task
    ) -> SampleSet:
        if X is None or y is None:
            raise ValueError("A validation set needs both X_val and y_val.")
        try:
            return self._validate_fit_data(X, y, weight, task, "validate").samples
        except ValueError as error:
            raise ValueError(f"In X_val, y_val or sample_weight_val: {error}") from error

    @contextmanager
    def _enter_training(self) -> Iterator[None]:
        """Enable autograd whatever the caller's mode, and undo the call's changes if it fails."""
        attributes = dict(vars(self))
        try:
            with torch.inference_mode(False), torch.enable_grad():
                yield
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(attributes)
            raise

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "net_")
