"""The forward pass and the predictions of the net inside the estimators."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags
from skorch import NeuralNetClassifier
from skorch.utils import to_device

from leitnerskl._migrations.pickles import migrate_perceptron
from leitnerskl._types import Floats, Indices, State
from leitnerskl.data.batch import Batch
from leitnerskl.data.batching import iter_prediction_batches
from leitnerskl.data.items import call_module
from leitnerskl.data.samples import SampleSet
from leitnerskl.data.sources import DatasetArray, Preprocessor
from leitnerskl.data.tabular import TabularPreprocessor
from leitnerskl.data.text import TextPreprocessor
from leitnerskl.sampling.outputs import get_predictions
from leitnerskl.tasks.base import Task
from leitnerskl.tasks.multiclass import MulticlassTask
from leitnerskl.training.devices import get_batch_factor
from leitnerskl.training.loader import BatchLoader
from leitnerskl.training.sampler_net import SamplerNet


class InferenceNet(SamplerNet, NeuralNetClassifier):
    """A net whose `preprocessor` encodes its inputs, and whose `task` decodes its outputs."""

    autocast_dtype: torch.dtype | None = None
    num_workers = 0
    # The batch of the running step, of training or validation.
    batch_: Batch | None = None

    def __init__(self, *args: Any, task: Task, preprocessor: Preprocessor, **kwargs: Any) -> None:
        self.task, self.preprocessor = task, preprocessor
        super().__init__(*args, **kwargs)

    @property
    def classes_(self) -> NDArray[Any]:
        return self.task.classes

    def get_dataset(self, X: Any, y: Any = None) -> SampleSet:
        return X if isinstance(X, SampleSet) else SampleSet(self.preprocessor.transform(X))

    def infer(self, x: Any, **fit_params: Any) -> Any:
        x = to_device(x, self.device)
        if self.autocast_dtype is None or not self.module_.training:
            return self._call_module(x)
        with torch.autocast(
            torch.device(self.device).type, self.autocast_dtype, cache_enabled=False
        ):
            y_pred = self._call_module(x)
        outputs = get_predictions(y_pred)
        outputs = outputs.float() if outputs.dtype == self.autocast_dtype else outputs
        return (outputs, *y_pred[1:]) if isinstance(y_pred, tuple) else outputs

    def forward_iter(self, X: Any, training: bool = False, device: Any = "cpu") -> Iterator[Any]:
        """Yield the module's outputs in eval mode, in the order of X."""
        if self.batch_ and X is self.batch_.inputs:  # BatchScoring passes preprocessed inputs.
            yield self._evaluate(X).to(device)
            return
        samples, source_device = self.get_dataset(X), torch.device(self.device)
        indices = self._iter_prediction_batches(samples)
        batches = BatchLoader(samples, indices, source_device, False, self.num_workers)
        if samples.lengths is None:
            yield from (self._evaluate(batch.inputs).to(device) for batch in batches)
            return
        pairs = [(batch.sample_indices, self._evaluate(batch.inputs)) for batch in batches]
        order = np.argsort(np.concatenate([each for each, _ in pairs]))
        yield torch.cat([each for _, each in pairs])[order].to(device)

    def compute_predictions(self, X: Any, method: str) -> NDArray[Any]:
        """Apply the task's `method` to the module's outputs, a batch at a time."""
        decode, result, start = getattr(self.task, method), np.empty(0), 0
        # skorch's scoring callbacks replace `forward_iter` by their cache.
        for y_pred in self.forward_iter(X):
            outputs = get_predictions(y_pred).float().numpy(force=True)
            if not np.isfinite(outputs).all():
                _check_overflow(outputs, start, self.task)
            values, stop = decode(outputs), start + len(outputs)
            if not start:
                size = len(X) if isinstance(X, SampleSet) else stop
                result = np.empty((size, *values.shape[1:]), values.dtype)
            if stop > len(result):  # A callback's X can be of any type, so its length is unknown.
                result.resize((stop, *values.shape[1:]), refcheck=False)
            result[start:stop], start = values, stop
        return result[:start] if start < len(result) else result

    def predict(self, X: Any) -> NDArray[Any]:
        return self.compute_predictions(X, "predict")

    def predict_proba(self, X: Any) -> NDArray[np.float32]:
        return self.compute_predictions(X, "predict_proba")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        metric = r2_score if self.task.estimator_type == "regressor" else accuracy_score
        return metric(y, self.predict(X), sample_weight=sample_weight)

    def __sklearn_tags__(self) -> Tags:
        return replace(super().__sklearn_tags__(), estimator_type=self.task.estimator_type)

    def __getstate__(self) -> State:
        return {**super().__getstate__(), "batch_": None}

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        if (options := self.__dict__.pop("released_inputs", None)) is None:
            return
        self.task = MulticlassTask(self.classes)
        if "shift" in options:
            migrate_perceptron(self.module_, **options)
            self.preprocessor = TabularPreprocessor(encoder=self.module_.encoder)
        else:
            cls = TextPreprocessor if "processor" in options else Preprocessor
            self.preprocessor = cls(**options)

    def _iter_prediction_batches(self, samples: SampleSet) -> Iterator[Indices]:
        # A Dataset's items are limited by their loading, which small batches spread over workers.
        is_dataset = isinstance(samples.source.X, DatasetArray)
        factor = 1 if is_dataset else get_batch_factor(torch.device(self.device))
        return iter_prediction_batches(samples, factor)

    def _evaluate(self, inputs: object) -> torch.Tensor:
        if self.module_.training:
            self.module_.eval()
        with torch.no_grad():
            return get_predictions(self.infer(inputs))

    def _call_module(self, x: Any) -> Any:
        outputs = call_module(self.module_, x, **self.preprocessor.forward_options)
        return (
            outputs["logits"] if isinstance(outputs, Mapping) and "logits" in outputs else outputs
        )


def _check_overflow(outputs: Floats, start: int, task: Task) -> None:
    # Minus infinity is how a module rules out a class.
    values = outputs.reshape(len(outputs), -1).max(axis=1) if task.has_classes else outputs
    if len(rows := start + np.nonzero(~np.isfinite(values))[0]):
        raise ValueError(f"The model's outputs overflow in row {rows[0]}: check its values.")
