"""The contents of a pickled estimator, and loading it."""

import gc
import io
import pickle
import weakref

import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import (
    SCHEDULE_NAMES,
    STORED_DIRECTORY,
    assert_same_predictions,
    build_mlp,
    make_blobs,
    parametrize_estimators,
)
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.exceptions import NotFittedError
from skorch.callbacks import EpochScoring

import leitnerskl

X, y = make_blobs()


class RestrictedUnpickler(pickle.Unpickler):
    """Allows only NumPy, builtins and the public classes of leitnerskl."""

    def find_class(self, module, name):
        found = super().find_class(module, name)
        is_public = name in leitnerskl.__all__ and getattr(leitnerskl, name) is found
        assert is_public or module.split(".")[0] in ("numpy", "builtins"), (module, name)
        return found


def copy_restricted(clf):
    return RestrictedUnpickler(io.BytesIO(pickle.dumps(clf))).load()


@pytest.mark.parametrize("schedule", SCHEDULE_NAMES)
def test_pickle_references_only_numpy_builtins_and_public_classes(schedule):
    clf = build_mlp(data_schedule=schedule, early_stopping=True).fit(100 * X, y, y + 1.0)
    assert_same_predictions(copy_restricted(clf), clf, 100 * X)
    assert_same_predictions(copy_restricted(clf.partial_fit(X, y)), clf, X)


@parametrize_estimators
def test_fitted_attributes_survive_pickling(build_estimator):
    table = pd.DataFrame(X, columns=list("abcd"), index=[f"sample {i}" for i in range(len(X))])
    clf = build_estimator(validation_fraction=0.2, warm_start=True).fit(
        table, np.array(list("xyz"))[y]
    )
    loaded = pickle.loads(pickle.dumps(clf))
    assert_frame_equal(loaded.sample_report(), clf.sample_report())
    assert loaded.history_[:, "valid_loss"] == clf.history_[:, "valid_loss"]
    assert loaded.get_params() == clf.get_params()
    assert_array_equal(loaded.feature_names_in_, list("abcd"))
    labels = clf.predict(table)
    assert_same_predictions(loaded.fit(table, labels), clf.fit(table, labels), table)


@parametrize_estimators
def test_joblib_loads_model_as_read_only_memmap(build_estimator, tmp_path):
    clf = build_estimator().partial_fit(100 * X, y, [0, 1, 2])
    joblib.dump(clf, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    assert_same_predictions(loaded.partial_fit(X, y), clf.partial_fit(X, y), X)


@parametrize_estimators
def test_unfitted_estimator_stays_unfitted(build_estimator):
    with pytest.raises(NotFittedError):
        pickle.loads(pickle.dumps(build_estimator())).predict(X)


@parametrize_estimators
@pytest.mark.parametrize("schedule", ["leitner", "curriculum"])
def test_fitted_estimator_retains_no_training_data_or_optimizer_state(build_estimator, schedule):
    wide = np.random.default_rng(0).normal(size=(len(y), 2000)).astype(np.float32)
    clf = build_estimator(
        data_schedule=schedule, early_stopping=True, callbacks=[EpochScoring("accuracy")]
    )
    n_values = sum(each.numel() for each in clf.fit(wide, y).net_.module_.state_dict().values())
    assert len(pickle.dumps(clf)) < 1.2 * 4 * n_values
    assert not clf.net_.optimizer_.state
    reference = weakref.ref(wide)
    del wide
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("schedule", SCHEDULE_NAMES)
def test_stored_format_1_pickle_loads(schedule):
    with (STORED_DIRECTORY / "pickle-format-1.pkl").open("rb") as file:
        stored = RestrictedUnpickler(file).load()
    clf, proba, label_quality = stored["models"][schedule]
    assert_allclose(clf.predict_proba(stored["X"]), proba, atol=1e-5)
    assert_allclose(clf.sample_report()["label_quality"], label_quality, atol=1e-6)
    assert clf.partial_fit(stored["X"], stored["y"]).n_iter_ == 4
    assert clf.fit(stored["X"], stored["y"]).n_iter_ == 3


def test_newer_pickle_format_is_rejected():
    state = build_mlp().__getstate__()
    with pytest.raises(ValueError, match="upgrade leitnerskl"):
        build_mlp().__setstate__({**state, "format": state["format"] + 1})


@parametrize_estimators
def test_unavailable_device_falls_back_to_cpu(build_estimator):
    clf = build_estimator().fit(X, y).set_params(device="cuda:99")
    assert_same_predictions(pickle.loads(pickle.dumps(clf)), clf, X)
