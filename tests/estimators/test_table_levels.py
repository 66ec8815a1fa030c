"""Levels and words keep their identity, and leak no labels."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import assert_same_predictions, build_mlp
from numpy.testing import assert_allclose
from onnx.reference import ReferenceEvaluator
from released_objects import CrashCallback, SimulatedCrash
from skorch.callbacks import Callback

from leitnerskl import ScheduledMLPClassifier, ScheduledMLPRegressor

pytestmark = pytest.mark.statistical
rng = np.random.default_rng(0)
CODES, VALUES = rng.integers(120, size=4000), rng.normal(size=4000)
X = pd.DataFrame({"store": [f"s{code}" for code in CODES], "value": VALUES})
NOTES = [" ".join(f"w{word}" for word in rng.integers(150, size=6)) for _ in CODES]


def compute_accuracy(frame, labels, **fit_params):
    classifier = ScheduledMLPClassifier(random_state=0).fit(
        frame[:3000], labels[:3000], **fit_params
    )
    return classifier.score(frame[3000:], labels[3000:])


def test_level_determines_one_of_many_classes():
    assert compute_accuracy(X[["store"]], CODES % 30) > 0.95


@pytest.mark.parametrize("store", [X["store"], pd.Categorical(CODES * 0.1)], ids=["text", "float"])
def test_level_interacts_with_a_number(store):
    assert compute_accuracy(X.assign(store=store), (VALUES > 0) ^ (CODES % 2 == 0)) > 0.9


@pytest.mark.parametrize(("separator", "keywords"), [(" ", ["Refund", "upgrade"]), ("", "返昇")])
def test_word_of_a_free_text_is_used(separator, keywords):
    labels = CODES % 2
    notes = [
        f"{note}{separator}{keywords[label]}" for note, label in zip(NOTES, labels, strict=True)
    ]
    assert compute_accuracy(pd.DataFrame({"note": notes, "value": VALUES}), labels) > 0.95


def test_group_identifier_does_not_displace_a_feature():
    groups = np.arange(4000) // 8
    labels = rng.integers(2, size=500)[groups]
    frame = pd.DataFrame({"patient": [f"p{each}" for each in groups], "value": VALUES + 2 * labels})
    assert compute_accuracy(frame, labels, groups=groups[:3000]) > 0.8


@pytest.mark.parametrize("n_rows", [1, 2])
def test_weighted_rows_of_an_aggregated_table_keep_their_levels(n_rows):
    rates = np.linspace(0.05, 0.95, 10)
    frame = pd.DataFrame({"region": np.repeat(list("abcdefghij"), n_rows)})
    regressor = ScheduledMLPRegressor(max_epochs=200, random_state=0)
    regressor.fit(frame, rates.repeat(n_rows), 100 + np.arange(len(frame)))
    assert_allclose(regressor.predict(frame), rates.repeat(n_rows), atol=0.15)


class RecordEncoding(Callback):
    def on_train_begin(self, net, **kwargs):
        self.means_, self.values_ = [], []

    def on_batch_end(self, net, batch, **kwargs):
        self.means_ += net.module_.encoder(batch[0])[:, -1].tolist()
        self.values_ += batch[0][:, 1].tolist()


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_later_call_excludes_only_a_samples_own_label_in_any_order(method):
    def get_means(classifier):
        """Return the encoding that each row of `frame` was trained with."""
        recorded = dict(classifier.net_.callbacks_)["record"]
        return np.array(recorded.means_)[np.argsort(recorded.values_)]

    generator = np.random.default_rng(1)
    users = generator.integers(1000, size=8000)
    labels = generator.normal(size=1000)[users] + 2 * generator.normal(size=8000) > 0
    frame = pd.DataFrame({"user": [f"u{user}" for user in users], "value": np.arange(8000.0)})
    callbacks = [("record", RecordEncoding())]
    classifier = build_mlp(max_epochs=1, data_schedule="none", warm_start=True, callbacks=callbacks)
    out_of_fold = get_means(classifier.fit(frame[:4000], labels[:4000]))
    inputs = torch.from_numpy(classifier.to_numeric(frame))
    in_sample = classifier.net_.module_.encoder(inputs)[:, -1].numpy()
    correlations = [
        abs(np.corrcoef(x[:4000], labels[:4000])[0, 1]) for x in (out_of_fold, in_sample)
    ]
    assert 2 * correlations[0] < correlations[1]

    order = generator.permutation(8000)
    later = get_means(getattr(classifier, method)(frame.iloc[order], labels[order]))
    assert_allclose(later, np.append(out_of_fold, in_sample[4000:]), atol=1e-6)


LATER_COLUMNS = {
    "levels": np.array(["team", "campus"])[CODES % 2],
    "many levels": X["store"],
    "numbers": [f"{value:,.1f}" for value in 1e4 * (CODES % 2) + VALUES],
    "text": [f"{note} {('yes', 'no')[code % 2]}" for note, code in zip(NOTES, CODES, strict=True)],
}


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("first", "name"),
    [*((None, name) for name in LATER_COLUMNS), ("free", "levels"), ("free", "many levels")],
)
def test_later_call_learns_new_levels_and_columns(first, name, method):
    frame, labels = pd.DataFrame({"value": VALUES, "new": LATER_COLUMNS[name]}), CODES % 2
    classifier = ScheduledMLPClassifier(32, max_epochs=4, warm_start=True, random_state=0)
    classifier.partial_fit(frame[:200].assign(new=first), labels[:200], [0, 1])
    for _ in range(1 if method == "fit" else 4):
        getattr(classifier, method)(frame[:3000], labels[:3000])
    assert pickle.loads(pickle.dumps(classifier)).score(frame[3000:], labels[3000:]) > 0.95


def test_resumed_and_accumulated_fits_train_the_same_table(tmp_path, monkeypatch):
    frame, labels = X.assign(note=NOTES), CODES % 12
    classifier = build_mlp(callbacks=[CrashCallback()], checkpoint_dir=tmp_path)
    with monkeypatch.context() as patch:
        patch.setenv("CRASH_IN_EPOCH", "2")
        with pytest.raises(SimulatedCrash):
            classifier.fit(frame, labels)
    assert_same_predictions(classifier.fit(frame, labels), build_mlp().fit(frame, labels), frame)
    params = {"optimizer": "sgd", "lr": 0.01, "data_schedule": "none", "max_epochs": 1}
    whole, parts = (
        build_mlp(gradient_accumulation_steps=n, **params).fit(frame, labels) for n in (1, 2)
    )
    assert_allclose(parts.predict_proba(frame), whole.predict_proba(frame), atol=1e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_onnx_export_of_a_regressor_returns_the_targets_units(tmp_path):
    frame = X.assign(note=NOTES, time=pd.date_range("2024", periods=len(X), freq="5h"))
    frame = frame.assign(value=frame["value"].mask(CODES == 3), code=pd.Categorical(CODES * 7))
    target = 1e6 + 50 * VALUES + 20 * (CODES % 5)
    regressor = ScheduledMLPRegressor(16, max_epochs=3, random_state=0, device="cpu").fit(
        frame, target
    )
    inputs, path = torch.from_numpy(regressor.to_numeric(frame)), str(tmp_path / "model.onnx")
    shapes = [{0: torch.export.Dim.DYNAMIC}]
    torch.onnx.export(regressor.net_.module_, (inputs[:8],), path, dynamic_shapes=shapes)
    session = ReferenceEvaluator(path)
    with np.errstate(all="ignore"):
        (outputs,) = session.run(None, {session.input_names[0]: inputs.numpy()})
    assert_allclose(outputs[:, 0], regressor.predict(frame), atol=0.01, rtol=0)
