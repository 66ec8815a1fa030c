"""The summary of a comparison, on synthetic learning curves."""

import numpy as np
import pandas as pd
import pytest

from leitnerskl import ScheduleComparison

BUDGETS = np.array([1, 2, 4, 8, 16])


def compute_rising_score(budget):
    return 0.95 - 0.15 / budget**0.7


def make_comparison(
    candidate,
    baseline=compute_rising_score,
    noise=0.001,
    n_runs=5,
    seed=0,
    slowdown=1,
    unit="repeat",
):
    """Return a comparison of synthetic fits whose true learning curves are known."""
    rng = np.random.default_rng(seed)
    records = [
        {
            "schedule": name,
            "budget": budget,
            **{"fold": 0, "repeat": 0, unit: run},
            "score": curve(budget) + rng.normal(0, noise),
            "rows": 400 * budget,
            "seconds": budget * (slowdown if name == "candidate" else 1),
            "n_train": 400,
            "n_test": 100,
        }
        for name, curve in {"none": baseline, "candidate": candidate}.items()
        for budget in BUDGETS
        for run in range(n_runs)
    ]
    return ScheduleComparison(pd.DataFrame(records))


def summarize_comparison(*args, **options):
    return make_comparison(*args, **options).summary.loc["candidate"]


def test_known_speedup_is_measured_in_samples_and_in_seconds():
    record = summarize_comparison(lambda budget: compute_rising_score(2 * budget), slowdown=2.5)
    assert record["rows_speedup_low"] < 2 < record["rows_speedup_high"] < 2.2
    assert record["seconds_speedup"] == pytest.approx(record["rows_speedup"] / 2.5)
    assert (record["rows_verdict"], record["seconds_verdict"]) == ("gain", "no gain")


def test_swapping_candidate_and_baseline_inverts_speedup():
    table = make_comparison(lambda budget: compute_rising_score(budget**1.3), noise=0.003).table
    swapped = table.assign(
        schedule=table["schedule"].map({"none": "candidate", "candidate": "none"})
    )
    forward, backward = (
        ScheduleComparison(t).summary["rows_speedup"]["candidate"] for t in (table, swapped)
    )
    assert forward > 1.1
    assert forward * backward == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.statistical
@pytest.mark.parametrize(
    "curve", [compute_rising_score, lambda b: 0.95 - 0.1 / b**3, lambda b: 0.95]
)
def test_false_positive_rate_is_low(curve):
    records = [summarize_comparison(curve, curve, noise=0.008, seed=seed) for seed in range(20)]
    assert sum(record["rows_verdict"] == "gain" for record in records) <= 1


@pytest.mark.parametrize(
    ("candidate", "baseline", "expected", "note"),
    [
        (lambda b: 0.96, lambda b: 0.95, "cannot tell", "smaller budgets"),
        (
            lambda b: compute_rising_score(b) + 0.2,
            compute_rising_score,
            "cannot tell",
            "no overlap",
        ),
        (lambda b: compute_rising_score(b) - 0.2, compute_rising_score, "no gain", "stays below"),
    ],
)
def test_summary_has_no_speedup_without_common_score_range(candidate, baseline, expected, note):
    record = summarize_comparison(candidate, baseline, noise=0)
    assert record["rows_verdict"] == expected
    assert note in record["rows_note"]
    assert np.isnan(record["rows_speedup"])
    assert record["score_change"] == pytest.approx(candidate(16) - baseline(16))


def test_faster_curve_with_lower_final_score_is_mixed():
    record = summarize_comparison(lambda budget: min(compute_rising_score(2 * budget), 0.9))
    assert record["rows_speedup_low"] > 1.1
    assert record["rows_verdict"] == "mixed"


def test_single_run_is_inconclusive():
    record = summarize_comparison(lambda budget: compute_rising_score(4 * budget), n_runs=1)
    assert record["rows_verdict"] == "cannot tell"


def test_folds_get_wider_intervals_than_seeds():
    seeds, folds = (
        summarize_comparison(compute_rising_score, unit=unit) for unit in ("repeat", "fold")
    )
    widths = [record["score_change_high"] - record["score_change"] for record in (seeds, folds)]
    assert widths[1] / widths[0] == pytest.approx(np.sqrt(1 + 5 * 100 / 400))
