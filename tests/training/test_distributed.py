"""One fit in two real processes on loopback."""

import os
import pickle
import subprocess
import sys
from types import SimpleNamespace

import pytest
from numpy.testing import assert_allclose, assert_equal

from tests.training import distributed_fits

pytestmark = pytest.mark.xdist_group("distributed")


def launch_job(output_directory, **variables):
    options = ["--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1"]
    script = [distributed_fits.__file__, output_directory]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *options, *script],
        env=environment | variables,
        capture_output=True,
        text=True,
        timeout=400,
    )


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """A job whose second rank is killed, and which is then launched again."""
    directory = tmp_path_factory.mktemp("distributed")
    killed = launch_job(directory, KILLED_RANK="1")
    saved = sorted(path.name for path in directory.glob("checkpoints/*/*.npz"))
    finished = launch_job(directory)
    assert not finished.returncode, finished.stderr
    ranks = [pickle.loads((directory / f"{rank}.pkl").read_bytes()) for rank in range(2)]
    return SimpleNamespace(
        directory=directory, killed=killed, saved=saved, finished=finished, ranks=ranks
    )


@pytest.mark.parametrize("name", distributed_fits.MATCHING_FITS)
def test_result_matches_one_process(job, name):
    actual, expected = job.ranks[0][name], distributed_fits.MATCHING_FITS[name]()
    assert actual["sizes"] == expected["sizes"]
    assert_allclose(actual["losses"], expected["losses"], rtol=1e-3)
    assert_allclose(actual["outputs"], expected["outputs"], atol=2e-3)


def test_all_ranks_have_the_same_models(job):
    assert_equal(*({k: v for k, v in each.items() if isinstance(v, dict)} for each in job.ranks))


def test_all_ranks_stop_early_together(job):
    n_epochs = {k: len(v["sizes"]) for k, v in job.ranks[1].items() if isinstance(v, dict)}
    assert n_epochs["stopped"] == 2 and n_epochs["early stopping"] < 50
    assert n_epochs["mixin first"] < 30


def test_killed_rank_ends_the_job_which_then_resumes(job):
    assert job.killed.returncode and job.saved == ["epoch-0000001.npz", "epoch-0000002.npz"]
    assert_equal(job.ranks[0]["resumed"], job.ranks[0]["uninterrupted"])


def test_only_the_main_process_prints_and_writes(job):
    assert job.finished.stdout.count("train_loss") == 4  # One table, and one for each mixin.
    assert {path.name[0] for path in (job.directory / "files").iterdir()} == {"0"}


@pytest.mark.parametrize("message", distributed_fits.MISMATCHED_FITS)
def test_different_parameters_or_data_are_refused_on_every_rank(job, message):
    assert all(message in results[message] for results in job.ranks)
