"""scikit-learn's estimator checks."""

import torch
from sklearn.utils.estimator_checks import parametrize_with_checks

from leitnerskl import (
    ScheduledMLPClassifier,
    ScheduledMLPRegressor,
    ScheduledNetClassifier,
    ScheduledNetRegressor,
)

BATCH_ORDER_REASON = "Repeating samples changes the batches; see test_sample_weight.py."


class LazyModule(torch.nn.Sequential):
    def __init__(self, n_classes=2):
        super().__init__(torch.nn.LazyLinear(32), torch.nn.ReLU(), torch.nn.LazyLinear(n_classes))


class AutoSizedMixin:
    """Sets the module's `n_classes` from y, because the checks vary the number of outputs."""

    def fit(self, X, y, sample_weight=None, difficulty=None):
        return super().fit(X, y, sample_weight, difficulty)

    def _build_model(self, task, samples):
        original, self.module_params = self.module_params, {"n_classes": task.n_outputs}
        try:
            return super()._build_model(task, samples)
        finally:
            self.module_params = original


class AutoSizedNetClassifier(AutoSizedMixin, ScheduledNetClassifier):
    pass


class AutoSizedNetRegressor(AutoSizedMixin, ScheduledNetRegressor):
    pass


def get_expected_failures(estimator):
    return {
        "check_sample_weight_equivalence_on_dense_data": BATCH_ORDER_REASON,
        "check_sample_weight_equivalence_on_sparse_data": BATCH_ORDER_REASON,
    }


@parametrize_with_checks(
    [
        *(
            ScheduledMLPClassifier(32, data_schedule=name, max_epochs=15)
            for name in ("leitner", "curriculum", "none")
        ),
        AutoSizedNetClassifier(LazyModule, max_epochs=15, lr=0.02),
        ScheduledMLPRegressor(32, max_epochs=15),
        AutoSizedNetRegressor(LazyModule, max_epochs=15, lr=0.02),
    ],
    expected_failed_checks=get_expected_failures,
)
def test_common_checks(estimator, check):
    check(estimator)
