"""The early_stopping parameter."""

import pytest
from helpers import build_digits_mlp, build_mlp, load_noisy_digits, make_blobs
from sklearn.metrics import log_loss
from skorch.callbacks import Callback

from leitnerskl import LeitnerSchedule

X, y, noisy_y = load_noisy_digits()


class ValidationRecorder(Callback):
    def on_epoch_end(self, net, dataset_valid, **kwargs):
        self.validation_set_ = dataset_valid.X, dataset_valid.y


@pytest.mark.parametrize("schedule", ["none", "leitner", "curriculum"])
def test_early_stopping_restores_best_parameters(schedule):
    options = {"early_stopping": True, "patience": 2, "max_epochs": 80}
    clf = build_digits_mlp(data_schedule=schedule, callbacks=[ValidationRecorder()], **options)
    clf.fit(X, noisy_y)
    features, labels = dict(clf.net_.callbacks_)["ValidationRecorder"].validation_set_
    losses = clf.history_[:, "valid_loss"]
    assert clf.n_iter_ < 80 and min(losses) < losses[-1]
    assert log_loss(labels, clf.predict_proba(features)) == pytest.approx(min(losses), rel=1e-4)


def test_patience_counts_cycles_of_classic_leitner():
    options = {"early_stopping": True, "patience": 2, "max_epochs": 200, "standardize": False}
    clf = build_digits_mlp(data_schedule=LeitnerSchedule.classic(3), **options)
    history = clf.fit(X, y).history_
    cycle_ends = [record for record in history if record["ends_cycle"]]
    assert {record["n_rows"] for record in cycle_ends} == {history[0, "n_rows"]}
    assert history[-1] is cycle_ends[-1] and len(history) < 200
    # Counted in epochs, the oscillation alone would have exhausted patience=2 earlier.
    improvements = "".join("-" if best else "x" for best in history[:, "valid_loss_best"])
    assert "-" in improvements[improvements.index("xx") :]
    last_two_cycles = cycle_ends[-3]["epoch"]
    losses = history[:, "valid_loss"]
    assert min(losses[last_two_cycles:]) >= min(losses[:last_two_cycles]) - 1e-4


def test_early_stopping_keeps_the_learning_rate():
    def get_lr(**params):
        return build_mlp(**params).fit(*make_blobs()).lr_

    assert get_lr(max_epochs=30, early_stopping=True) == get_lr(max_epochs=30)
