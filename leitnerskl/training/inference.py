"""The forward pass and the predictions of the net inside the estimators."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags
from skorch import NeuralNetClassifier
from skorch.utils import to_device

from leitnerskl._types import Indices
from leitnerskl.data.batching import iter_prediction_batches
from leitnerskl.data.items import call_module
from leitnerskl.data.samples import SampleSet
from leitnerskl.data.sources import DatasetArray, Preprocessor
from leitnerskl.tasks.base import Task
from leitnerskl.training.devices import get_batch_factor
from leitnerskl.training.feedback import get_predictions
from leitnerskl.training.loader import BatchLoader
from leitnerskl.training.mixin import DataScheduleMixin


class InferenceNet(DataScheduleMixin, NeuralNetClassifier):
    """A net whose `preprocessor` encodes its inputs, and whose `task` decodes its outputs."""

    autocast_dtype: torch.dtype | None = None
    num_workers = 0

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

    def iter_outputs(self, samples: SampleSet) -> Iterator[tuple[Indices, torch.Tensor]]:
        """Yield batches of sample indices, each with the module's outputs in eval mode."""
        batches, device = self._iter_prediction_batches(samples), torch.device(self.device)
        for batch in BatchLoader(samples, batches, device, False, self.num_workers):
            yield batch.sample_indices, self._evaluate(batch.inputs)

    def forward_iter(self, X: Any, training: bool = False, device: Any = "cpu") -> Iterator[Any]:
        batch = self.training_state_ and self.training_state_.batch
        if batch and X is batch.inputs:  # BatchScoring passes inputs that are preprocessed.
            yield self._evaluate(X).to(device)
            return
        indices, outputs = zip(*self.iter_outputs(self.get_dataset(X)), strict=True)
        yield torch.cat(outputs)[np.argsort(np.concatenate(indices))].to(device)

    def predict(self, X: Any) -> NDArray[Any]:
        return self.task.predict(self._compute_outputs(X))

    def predict_proba(self, X: Any) -> NDArray[np.float32]:
        return cast(Any, self.task).predict_proba(self._compute_outputs(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        metric = r2_score if self.task.estimator_type == "regressor" else accuracy_score
        return metric(y, self.predict(X), sample_weight=sample_weight)

    def __sklearn_tags__(self) -> Tags:
        return replace(super().__sklearn_tags__(), estimator_type=self.task.estimator_type)

    def _iter_prediction_batches(self, samples: SampleSet) -> Iterator[Indices]:
        # A Dataset's items are limited by their loading, which small batches spread over workers.
        is_dataset = isinstance(samples.source.X, DatasetArray)
        factor = 1 if is_dataset else get_batch_factor(torch.device(self.device))
        return iter_prediction_batches(samples, factor)

    def _compute_outputs(self, X: Any) -> NDArray[np.float32]:
        # skorch's scoring callbacks replace `forward_iter` by their cache.
        outputs = torch.cat([get_predictions(y_pred) for y_pred in self.forward_iter(X)])
        return outputs.float().numpy(force=True)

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
