"""compare_schedules on real fits."""

import io
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import config_context
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer, log_loss
from sklearn.model_selection import GroupKFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.random_projection import GaussianRandomProjection
from skorch.callbacks import Callback

from leitnerskl import (
    BaseSchedule,
    ElasticWeightConsolidation,
    LeitnerSchedule,
    RandomSchedule,
    ScheduleComparison,
    ScheduledMLPClassifier,
    ScheduledNetClassifier,
    compare_schedules,
)

X, y = (part[:500] for part in load_digits(return_X_y=True))
SPLIT = [(np.arange(400), np.arange(400, 500))]
DETERMINISTIC_COLUMNS = ["schedule", "budget", "fold", "repeat", "score", "rows", "epochs", "lr"]


def build_classifier(**params):
    return ScheduledMLPClassifier(16, **params)


def run_comparison(estimator=None, X=X, y=y, **options):
    options = {"schedules": "leitner", "budgets": [1, 3], "cv": SPLIT, "verbose": False, **options}
    return compare_schedules(
        build_classifier() if estimator is None else estimator, X, y, **options
    )


@pytest.mark.slow
@pytest.mark.statistical
def test_baseline_against_itself_reports_no_gain():
    schedules = {"duplicate": "none", "reshuffled": RandomSchedule(1.0)}
    summary = run_comparison(schedules=schedules, budgets=[1, 2, 4, 8], n_repeats=4).summary
    assert list(summary.loc["duplicate", ["rows_verdict", "seconds_verdict"]]) == ["no gain"] * 2
    assert summary.loc["reshuffled", "rows_verdict"] in ("no gain", "cannot tell")


@pytest.mark.statistical
@pytest.mark.slow
def test_fixed_subset_schedule_reports_no_gain():
    class FixedSubsetSchedule(BaseSchedule):
        def select(self, clock, rng):
            return np.arange(20), None

    summary = run_comparison(
        schedules={"few": FixedSubsetSchedule()}, budgets=[4, 8, 16], n_repeats=6
    ).summary
    assert summary.loc["few", "rows_verdict"] == "no gain"
    assert summary.loc["few", "score_change_high"] < 0


def test_table_record_matches_direct_fit():
    weight = np.linspace(0.1, 2, len(y))
    record = run_comparison(params={"sample_weight": weight}, scoring="neg_log_loss").table.iloc[-1]
    clf = build_classifier(max_passes=3, random_state=record["seed"]).fit(
        X[:400], y[:400], weight[:400]
    )
    assert record["score"] == pytest.approx(
        -log_loss(y[400:], clf.predict_proba(X[400:])), rel=1e-3
    )
    assert (record["schedule"], record["epochs"]) == ("leitner", clf.n_iter_)


def test_budget_overrides_limits_and_estimator_is_unmodified(tmp_path):
    estimator = build_classifier(max_epochs=1, max_passes=0.1, checkpoint_dir=tmp_path)
    before = estimator.get_params()
    table = run_comparison(estimator).table
    assert table["rows"].to_numpy() == pytest.approx(400 * table["budget"].to_numpy(), abs=1)
    assert estimator.get_params() == before
    assert not hasattr(estimator, "net_")
    assert not list(tmp_path.iterdir())


def test_teacher_and_ewc_samples_count_toward_cost():
    def count_extra_samples(*args, **options):
        record = run_comparison(*args, **options).table.iloc[-1]
        return record["rows"] - 1200

    teacher = (
        build_classifier(data_schedule="curriculum", max_passes=3)
        .fit(X[:400], y[:400])
        .data_schedule_
    )
    assert count_extra_samples(schedules="curriculum") == pytest.approx(
        400 * teacher.teacher_passes_, abs=1
    )
    assert (
        abs(count_extra_samples(schedules="curriculum", params={"difficulty": X.sum(axis=1)})) <= 1
    )
    assert (
        count_extra_samples(
            build_classifier(callbacks=[ElasticWeightConsolidation(n_rows=5)]), schedules="none"
        )
        == 10
    )


def test_learning_rates_are_tuned_on_training_samples_with_whole_groups():
    scorer_calls = []

    def scorer(model, features, labels):
        scorer_calls.append((set(features[:, 0]), model[0].trained_on_))
        return model.score(features, labels)

    class GroupRecorder(FunctionTransformer):
        def fit(self, X, y=None):
            self.trained_on_ = set(X[:, 0])
            return super().fit(X)

    groups = np.arange(len(y)) // 10
    cv = list(GroupKFold(2).split(X, y, groups))[:1]
    classifier = build_classifier(batch_size=32)  # One pass needs a few steps to beat no training.
    model = make_pipeline(GroupRecorder(lambda features: features[:, 1:]), classifier)
    lrs = [1e-7, 0.01, 1e6]
    options = {"cv": cv, "groups": groups, "scoring": scorer, "schedules": "none"}
    table = run_comparison(model, np.c_[groups, X], rates=lrs, **options).table
    assert set(table["lr"]) == {0.01}
    test = set(groups[cv[0][1]])
    assert sum(scored != test for scored, _ in scorer_calls) >= 2 * len(table)
    for scored, trained in scorer_calls:
        assert not trained & (test | scored)
        assert scored == test or not scored & test


def test_failure_at_every_learning_rate_raises():
    with pytest.raises(ValueError, match=r"diverged|overflow"):
        run_comparison(rates=[1e5, 1e6])


def test_untimed_warmup_fit_precedes_each_schedule():
    sizes = []

    class RecordSampleCount(Callback):
        def on_train_end(self, net, **kwargs):
            sizes.append(sum(net.history[:, "n_rows"]))

    run_comparison(build_classifier(callbacks=[RecordSampleCount()]), budgets=[0.5, 1])
    assert sizes == [2, 200, 2, 200, 400, 400]


def test_pipeline_accepts_fit_params_by_step_or_by_routing():
    frame, labels = pd.DataFrame(X, index=np.arange(len(y))[::-1]), [f"d{label}" for label in y]
    model, difficulty = make_pipeline(StandardScaler(), build_classifier()), X.sum(axis=1)
    by_step = {"scheduledmlpclassifier__difficulty": difficulty}
    expected = run_comparison(model, schedules="curriculum", params=by_step).table
    with config_context(enable_metadata_routing=True):
        routed = run_comparison(
            model, frame, labels, schedules="curriculum", params={"difficulty": difficulty}
        )
    pd.testing.assert_frame_equal(
        routed.table[DETERMINISTIC_COLUMNS], expected[DETERMINISTIC_COLUMNS]
    )
    assert expected["passes"].max() == 3


def test_sample_weight_can_be_routed_to_scorer_only():
    with config_context(enable_metadata_routing=True):
        model = build_classifier().set_fit_request(sample_weight=False)
        scorer = get_scorer("accuracy").set_score_request(sample_weight=True)
        one_hot_weight = {"sample_weight": (np.arange(len(y)) == 450).astype(float)}
        assert set(run_comparison(model, scoring=scorer, params=one_hot_weight).table["score"]) <= {
            0,
            1,
        }


def test_dataset_gives_same_table_as_array():
    dataset = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(y))
    model = ScheduledNetClassifier(torch.nn.Linear(64, 10))
    lazy, loaded = (
        run_comparison(model, features).table[DETERMINISTIC_COLUMNS] for features in (dataset, X)
    )
    pd.testing.assert_frame_equal(lazy, loaded)


def test_threading_backend_gives_same_table_and_restores_thread_count():
    model = make_pipeline(GaussianRandomProjection(20), build_classifier(dropout=0.2))
    before = torch.get_num_threads()
    expected = run_comparison(model, cv=2).table
    with joblib.parallel_config(backend="threading"):
        table = run_comparison(model, cv=2, n_jobs=3).table
    pd.testing.assert_frame_equal(table[DETERMINISTIC_COLUMNS], expected[DETERMINISTIC_COLUMNS])
    options = {"schedules": "none", "budgets": [0.01, 0.02], "n_threads": before + 1}
    threads = run_comparison(scoring=lambda *_: torch.get_num_threads(), **options)
    assert set(threads.table["score"]) == {before + 1}
    assert torch.get_num_threads() == before


def test_duplicate_split_counts_as_repeat():
    mask = np.arange(len(y)) < 400
    listed, repeated = run_comparison(cv=[*SPLIT, (mask, ~mask)]), run_comparison(n_repeats=2)
    pd.testing.assert_frame_equal(
        listed.table[DETERMINISTIC_COLUMNS], repeated.table[DETERMINISTIC_COLUMNS]
    )
    assert listed.table["seed"].nunique() == 2
    assert "2 seeds on one split" in repr(listed)
    (baseline,) = (line for line in repr(listed).splitlines() if line.startswith("none"))
    assert "the baseline" in baseline and "gain" not in baseline


@pytest.mark.parametrize("custom_schedule", [None, LeitnerSchedule(3)])
def test_default_schedules_include_builtins_and_estimator_schedule(custom_schedule):
    result = run_comparison(
        build_classifier(data_schedule=custom_schedule), schedules=None, cv=StratifiedKFold(2)
    )
    names = {"none", "leitner", "curriculum", "rbf", "infobatch", "random"}
    assert set(result.summary.index) == names | (
        {repr(custom_schedule)} if custom_schedule else set()
    )


def test_result_repr_survives_pickle_and_csv_round_trip(capsys):
    result = run_comparison(schedules={"<b>custom</b>": "leitner"}, n_repeats=2, verbose=True)
    assert "8/8" in capsys.readouterr().err
    assert "&lt;b&gt;custom" in result._repr_html_()
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    saved = pd.read_csv(io.StringIO(result.table.to_csv()))
    assert repr(ScheduleComparison(saved)) == repr(result)
    with pytest.raises(ValueError, match="one fit for each"):
        ScheduleComparison(saved[1:])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("estimator", LogisticRegression()),
        ("schedules", ["leitner", "leitner"]),
        ("schedules", ["lightner"]),
        ("schedules", {"none": "leitner"}),
        ("schedules", []),
        ("budgets", [2, 2]),
        ("budgets", [0, 1]),
        ("budgets", 5),
        ("rates", [np.nan]),
        ("cv", []),
        ("n_repeats", 0),
        ("n_threads", 1.5),
        ("n_jobs", "all"),
        ("scoring", ["accuracy", "f1"]),
        ("scoring", lambda *_: np.nan),
        ("params", [1]),
        ("random_state", -1),
        ("verbose", "yes"),
    ],
)
def test_invalid_argument_is_rejected_by_name(name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        run_comparison(**{name: value})
