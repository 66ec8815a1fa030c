"""The replications' --quick modes, their early stopping rule and their corpus loader."""

import importlib
import io
import json
import tarfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

REPLICATIONS_DIRECTORY = Path(__file__).parents[2] / "examples" / "replications"

pytestmark = pytest.mark.slow


@pytest.fixture
def import_script(monkeypatch):
    monkeypatch.syspath_prepend(REPLICATIONS_DIRECTORY)
    return importlib.import_module


@pytest.fixture
def run_replication(import_script, monkeypatch, tmp_path, capsys):
    """Return a function that runs a script, and returns its stdout and each fit's history."""

    def run_script(name, *options):
        argv = [name, "--quick", "--output-directory", str(tmp_path), *options]
        monkeypatch.setattr("sys.argv", argv)
        import_script(name).main()
        plt.close("all")
        assert plt.imread(tmp_path / f"{name}.png").std() > 0
        records = map(json.loads, (tmp_path / f"{name}.jsonl").read_text().splitlines())
        fits = [(json.loads(record["key"]), pd.DataFrame(record["history"])) for record in records]
        return capsys.readouterr().out, fits

    return run_script


def test_mnist_uses_published_review_intervals_and_learning_rate(run_replication):
    stdout, fits = run_replication("leitner_mnist")
    assert "equal iterations" in stdout
    baseline, classic = (history for _, history in fits[:2])
    n_samples = baseline["n_rows"][0]
    assert classic["n_rows"][0] == classic["n_rows"][2] == n_samples > classic["n_rows"][1]
    assert classic["n_rows"].sum() == baseline["n_rows"].sum()
    assert set(classic["lr"]) == {0.001}
    assert baseline["test_acc"].iloc[-1] > 60


def test_ablations_apply_label_noise_and_ewc(run_replication):
    stdout, fits = run_replication("leitner_ablations", "--seeds", "1")
    assert stdout.count("Oscillation by") == 2 and "secant" in stdout
    baseline = [history for settings, history in fits if settings["data_schedule"] == "none"]
    assert baseline[3]["train_acc"].iloc[-1] < 0.8 * baseline[0]["train_acc"].iloc[-1]
    for settings, history in fits:
        assert ("extra_rows" in history) == bool(settings.get("ewc_strength"))


def test_shapes_use_equal_budgets_and_switch_at_given_epoch(run_replication):
    _, fits = run_replication("curriculum_shapes", "--seeds", "1")
    histories = {settings["configuration"]: history for settings, history in fits}
    sample_counts = {
        configuration: history["n_rows"].sum() for configuration, history in histories.items()
    }
    assert sample_counts.pop("teacher") < 16 * 300
    assert set(sample_counts.values()) == {16 * 300}
    early, late = histories[2]["eval_loss"], histories[8]["eval_loss"]
    assert (early == late).tolist() == [True] * 2 + [False] * 14


def test_second_run_uses_cached_fits(run_replication):
    first, _ = run_replication("curriculum_shapes", "--pooled")
    second, _ = run_replication("curriculum_shapes", "--pooled")
    assert "finished" in first and "finished" not in second
    assert first.endswith(second)


def test_livedoor_baseline_patience_counts_iterations(run_replication):
    stdout, fits = run_replication("leitner_livedoor", "--seeds", "1")
    assert "patience of classic" in stdout
    assert [settings["configuration"] for settings, _ in fits] == ["classic", "baseline", "default"]
    settings, baseline = fits[1]
    steps_since_best = baseline["n_steps"][baseline["eval_loss"].idxmin() + 1 :]
    patience = max(settings["patience"], 3 * baseline["n_steps"][0])
    assert steps_since_best[:-1].sum() < patience <= steps_since_best.sum()


@pytest.mark.parametrize(
    ("patience", "unit", "last_epoch", "reaches_limit"),
    [
        (1, "epoch", 2, False),
        (2, "epoch", 5, False),
        (11, "iterations", 5, False),
        (12, "iterations", 6, False),
        (4, "epoch", 6, True),
    ],
)
def test_patience_counts_from_best_loss(import_script, patience, unit, last_epoch, reaches_limit):
    curve = pd.DataFrame(
        {
            "epoch": np.arange(1, 7),
            "iterations": np.cumsum([10, 1, 10, 1, 10, 1]),
            "eval_loss": [3.0, 4, 2, 2, 5, 3],
        }
    )
    truncated = import_script("replication_utils").truncate_at_early_stop(curve, patience, unit)
    assert (len(truncated), "reached_limit" in truncated) == (last_epoch, reaches_limit)


def test_load_livedoor_skips_urls_and_license_files(import_script, tmp_path):
    load_livedoor = import_script("replication_utils").load_livedoor
    with pytest.raises(FileNotFoundError, match="livedoor"):
        load_livedoor(tmp_path)
    (tmp_path / "livedoor").mkdir()
    with tarfile.open(tmp_path / "livedoor" / "corpus.tar.gz", "w:gz") as archive:
        for name in ("smax/smax-1", "smax/LICENSE", "peachy/peachy-1", "README"):
            content = f"url\ndate\n題 {name}\nfirst\nsecond".encode()
            member = tarfile.TarInfo(f"text/{name}.txt")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    titles, bodies, y = load_livedoor(tmp_path)
    assert titles.tolist() == ["題 peachy/peachy-1", "題 smax/smax-1"]
    assert bodies.tolist() == ["first\nsecond"] * 2 and y.tolist() == [0, 1]
