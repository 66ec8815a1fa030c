"""Pickles and interrupted checkpoints that release 0.5 wrote."""

import json
import logging
import pickle
import shutil
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import released_objects
from numpy.testing import assert_allclose
from released_objects import INTERRUPTED_EPOCH, SAMPLE_DIRECTORY, build_checkpoint_cases
from sklearn.base import clone
from sklearn.exceptions import InconsistentVersionWarning
from write_text_checkpoints_0_5 import build_cases as build_text_cases

from leitnerskl.checkpoint.file_format import read_checkpoint

RECORDED = json.loads((SAMPLE_DIRECTORY / "checkpoints.json").read_text())
RECORDED_TEXT_PROBA = json.loads((SAMPLE_DIRECTORY / "text_checkpoints.json").read_text())
AMBIGUOUS_CASES = ["partial", "text"]
PICKLES = sorted(path.stem for path in (SAMPLE_DIRECTORY / "pickles").iterdir())
FITTED_PICKLES = [name for name in PICKLES if name not in ("comparison", "unfitted")]


def load_sample(name):
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        return pickle.loads((SAMPLE_DIRECTORY / "pickles" / f"{name}.pkl").read_bytes())


@pytest.mark.parametrize("name", FITTED_PICKLES)
def test_pickle_predicts_the_same_also_after_another_round_trip(name):
    sample = load_sample(name)
    for estimator in (
        sample["estimator"],
        pickle.loads(pickle.dumps(load_sample(name)["estimator"])),
    ):
        assert_allclose(estimator.predict_proba(sample["X"]), sample["proba"], atol=1e-5)
        if "label_quality" in sample:
            actual = estimator.sample_report()["label_quality"].to_numpy(float)
            assert_allclose(actual, sample["label_quality"], atol=1e-6)


@pytest.mark.parametrize("name", sorted(set(FITTED_PICKLES) - {"search", "inner_net"}))
def test_pickle_continues_training_and_clones(name, monkeypatch):
    monkeypatch.chdir(SAMPLE_DIRECTORY)
    sample = load_sample(name)
    estimator, X, y = sample["estimator"], sample["X"], sample["y"]
    n_epochs = len(estimator.history_)
    assert len(estimator.partial_fit(X, y).history_) > n_epochs
    assert not np.array_equal(estimator.predict_proba(X), sample["proba"])
    assert clone(estimator).fit(X, y).predict_proba(X).shape == sample["proba"].shape


def test_pickled_stream_keeps_its_optimizer_state():
    sample = load_sample("partial_fit")
    estimator = sample["estimator"]
    estimator.set_params(lr=estimator.lr_, weight_decay=0.01).partial_fit(sample["X"], sample["y"])
    assert_allclose(estimator.predict_proba(sample["X"]), sample["continued_proba"], atol=1e-5)


def test_unfitted_pickle_and_comparison_open():
    assert load_sample("unfitted").get_params()["data_schedule__full_at"] == 0.5
    sample = load_sample("comparison")
    with pd.option_context("mode.string_storage", "python"):  # It was written without pyarrow.
        expected = pd.DataFrame(sample["summary"])
    pd.testing.assert_frame_equal(sample["comparison"].summary, expected, check_names=False)
    assert "leitner" in repr(sample["comparison"])


@pytest.mark.slow
def test_pickle_opens_before_leitnerskl_is_imported():
    code = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb'))['estimator'].n_iter_)"
    command = [sys.executable, "-c", code, SAMPLE_DIRECTORY / "pickles" / "centered.pkl"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "3\n"


@pytest.fixture
def copy_checkpoint(tmp_path, monkeypatch, caplog):
    """Return a function that prepares a case, under the library versions that wrote it."""
    caplog.set_level(logging.INFO, "leitnerskl")
    monkeypatch.chdir(SAMPLE_DIRECTORY)
    for name, version in RECORDED["versions"].items():
        module = __import__(name.replace("scikit-learn", "sklearn"))
        if name == "torch":
            version += "+cu132"  # The build that wrote them.
        monkeypatch.setattr(module, "__version__", version)

    def copy(name):
        shutil.copytree(SAMPLE_DIRECTORY / "checkpoints" / name, tmp_path, dirs_exist_ok=True)
        (file,) = tmp_path.glob("*/*.npz")
        return file, *build_checkpoint_cases(tmp_path)[name]

    return copy


def get_start_epochs(caplog):
    return [record.args[0] for record in caplog.records if record.name == "leitnerskl"]


def assert_resumed(name, estimator, X, file):
    assert file.read_bytes() == next(SAMPLE_DIRECTORY.glob(f"checkpoints/{name}/*/*")).read_bytes()
    saved_seconds = [record["seconds"] for record in read_checkpoint(file, 1)["history"]]
    assert estimator.history_[: INTERRUPTED_EPOCH - 1, "seconds"] == saved_seconds
    # Whitening amplifies the rounding differences between CPUs.
    assert_allclose(estimator.predict_proba(X[:12]), RECORDED["proba"][name], atol=2e-3)


@pytest.mark.parametrize("name", sorted(RECORDED["proba"].keys() - {*AMBIGUOUS_CASES}))
def test_checkpoint_resumes_by_the_same_call(name, copy_checkpoint, caplog, monkeypatch):
    file, estimator, *data = copy_checkpoint(name)
    with monkeypatch.context() as patch:
        patch.setenv("CRASH_IN_EPOCH", str(INTERRUPTED_EPOCH + 1))
        with pytest.raises(released_objects.SimulatedCrash):
            estimator.fit(*data)
    assert_resumed(name, estimator.fit(*data), data[0], file)
    assert get_start_epochs(caplog) == [INTERRUPTED_EPOCH - 1, INTERRUPTED_EPOCH]


@pytest.mark.parametrize("name", [*AMBIGUOUS_CASES, "defaults"])
def test_unidentified_checkpoint_is_named_and_resumes_in_one_step(
    name, copy_checkpoint, caplog, monkeypatch
):
    file, estimator, *data = copy_checkpoint(name)
    if name not in AMBIGUOUS_CASES:
        monkeypatch.setattr("torch.__version__", "99.0.0")
    with pytest.warns(UserWarning, match=f"{file.parent.name}.*as checkpoint_dir"):
        estimator.fit(*data)
    assert_resumed(name, estimator.set_params(checkpoint_dir=file.parent).fit(*data), data[0], file)
    assert get_start_epochs(caplog) == [0, INTERRUPTED_EPOCH - 1]
    with pytest.raises(ValueError, match="Another fit has resumed"):
        estimator.set_params(lr=0.5).fit(*data)


def test_another_fit_does_not_take_a_released_checkpoint(copy_checkpoint, caplog):
    file, estimator, X, y = copy_checkpoint("none")
    with pytest.warns(UserWarning, match=file.parent.name):
        estimator.fit(X + 1, y)
    estimator.fit(X, y[::-1])
    assert get_start_epochs(caplog) == [0, 0]
    with pytest.raises(ValueError, match="other labels"):
        estimator.set_params(checkpoint_dir=file.parent).fit(X, y[::-1])


@pytest.mark.parametrize("name", RECORDED_TEXT_PROBA)
def test_text_checkpoint_with_a_compact_embedding_table_resumes(name, tmp_path, monkeypatch):
    monkeypatch.chdir(SAMPLE_DIRECTORY)
    shutil.copytree(SAMPLE_DIRECTORY / "checkpoints" / name, tmp_path, dirs_exist_ok=True)
    estimator, texts, y = build_text_cases(next(tmp_path.iterdir()))[name]
    with monkeypatch.context() as patch:
        patch.setenv("CRASH_IN_EPOCH", str(INTERRUPTED_EPOCH + 1))
        with pytest.raises(released_objects.SimulatedCrash):
            estimator.fit(texts, y)
    proba = estimator.fit(texts, y).predict_proba(texts[:12])
    assert_allclose(proba, RECORDED_TEXT_PROBA[name], atol=2e-3)
