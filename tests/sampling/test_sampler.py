"""ScheduledBatchSampler in a plain training loop."""

import io
import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import SCHEDULE_NAMES, count_tensor_reads, make_blobs
from numpy.testing import assert_array_equal
from plain_loops import AlternatingWeights, PlainLoop
from torch import nn
from torch.optim.lr_scheduler import OneCycleLR, ReduceLROnPlateau

from leitnerskl import BaseSchedule, CurriculumSchedule, Favourites, ScheduledBatchSampler
from leitnerskl.sampling import feedback

pytestmark = pytest.mark.filterwarnings("ignore:.*(use of fork|will create .* worker processes)")

X, y = make_blobs(400)
WORKERS = {"num_workers": 1, "multiprocessing_context": "fork", "prefetch_factor": 4}
LOADERS = {
    "no workers": {},
    "workers": WORKERS,
    "persistent": WORKERS | {"persistent_workers": True},
}
each_loader = pytest.mark.parametrize("options", LOADERS.values(), ids=LOADERS)


def report_batches(sampler, n_outputs=3):
    """Run one epoch without a model, and return its batches."""
    batches = []
    for batch in sampler:
        sampler.reduce_loss(torch.ones(len(batch)), torch.zeros(len(batch), n_outputs))
        batches.append(batch)
    return batches


@pytest.mark.parametrize("schedule", [*SCHEDULE_NAMES, AlternatingWeights()], ids=str)
def test_every_schedule_trains_and_completes_the_decay(schedule):
    loop = PlainLoop(X, y, schedule=schedule).train()
    assert np.mean(loop.predict().argmax(axis=1) == y) > 0.88
    assert loop.sampler.n_passes_ == len(torch.cat(loop.batches)) / len(y)
    assert (loop.sampler.n_passes_ == 6) == (schedule == "none")
    assert loop.scheduler.get_last_lr() == [0] and loop.sampler.progress == 1


@pytest.mark.parametrize(
    ("target", "n_outputs", "criterion", "column"),
    [
        (np.float32(y == 0), 1, nn.BCEWithLogitsLoss, "given_label"),
        (np.eye(3, dtype=np.float32)[y], 3, nn.CrossEntropyLoss, "given_label"),
        (y, 300, nn.CrossEntropyLoss, "given_label"),
        (np.float32(np.eye(3)[y][:, :2]), 2, nn.BCEWithLogitsLoss, "relative_error"),
        (3 * X[:, 0] + 50, 1, nn.MSELoss, "relative_error"),
        (X[:, :2] - X[:, 2:], 2, nn.MSELoss, "relative_error"),
    ],
    ids=["binary", "one-hot", "further outputs", "multilabel", "regression", "two targets"],
)
def test_every_kind_of_target_skips_samples(target, n_outputs, criterion, column):
    options = {"n_outputs": n_outputs, "criterion": criterion, "max_epochs": 20}
    sampler = PlainLoop(X, target, **options).train().sampler
    report = sampler.sample_report()
    assert sampler.n_passes_ < 19 and column in report
    assert report["n_reviews"].sum() == round(sampler.n_passes_ * len(X))


def test_loss_is_the_weighted_mean_and_has_its_gradient():
    sampler = ScheduledBatchSampler([0, 1, 0, 1], 4, AlternatingWeights(), max_epochs=1)
    for batch in sampler:
        losses = torch.tensor([10.0, 20, 30, 40])[batch].requires_grad_()
        (loss := sampler.reduce_loss(losses, torch.zeros(4, 2))).backward()
    assert loss.item() == (10 + 3 * 20 + 30 + 3 * 40) / 8
    assert losses.grad.tolist() == [(1 + 2 * (index % 2)) / 8 for index in batch]


def test_damped_weight_follows_the_probability_of_the_predicted_class():
    class Damped(BaseSchedule):
        def select(self, clock, rng):
            return np.arange(2), np.full(2, 4.0)

        def favourites(self, rows):
            return Favourites(np.zeros(2, int), np.full(2, 4.0))

    sampler = ScheduledBatchSampler([0, 1], 2, Damped(), max_epochs=1)
    for _ in sampler:
        losses = torch.ones(2, requires_grad=True)
        sampler.reduce_loss(losses, torch.tensor([[0.9, 0.1], [0.2, 0.8]]).log()).backward()
    assert (2 * losses.grad).tolist() == pytest.approx([4 / (0.9 + 0.4), 4 / (0.2 + 3.2)])


@each_loader
def test_workers_and_breaks_do_not_change_the_result(options):
    expected = PlainLoop(X, y, 64, max_epochs=3).train()
    loop = PlainLoop(X, y, 64, max_epochs=3, loader_options=options)
    next(iter(loop.loader))
    # Each length of a loop occurs, and it ends after a step or before one.
    for limit in itertools.cycle([1, 2, 3, 4]):
        for step, batch in enumerate(loop.loader):
            if step == limit:
                break
            loop.run_step(batch)
        for batch in itertools.islice(loop.loader, 1):
            loop.run_step(batch)
        if loop.sampler.progress == 1:
            break
    assert_array_equal(loop.predict(), expected.predict())
    pd.testing.assert_frame_equal(loop.sampler.sample_report(), expected.sampler.sample_report())


@each_loader
def test_length_is_that_of_the_coming_epoch(options):
    loop, lengths = PlainLoop(X, y, loader_options=options), []
    for _ in range(6):
        lengths.append(len(loop.loader))
        n_batches = len(loop.batches)
        for batch in loop.loader:
            assert len(loop.loader) == lengths[-1]
            loop.run_step(batch)
        assert len(loop.batches) - n_batches == lengths[-1]
    assert lengths[-1] < lengths[0] == 25 and len(loop.loader) == lengths[-1]


def test_accumulation_under_autocast_may_fetch_several_batches_first():
    loop = PlainLoop(X, y)
    while loop.sampler.progress < 1:
        for batches in itertools.batched(loop.loader, 3, strict=False):
            for inputs, target, _ in batches:
                with torch.autocast("cpu", torch.bfloat16):
                    outputs = loop.model(inputs)
                    loss = loop.sampler.reduce_loss(loop.criterion(outputs, target), outputs)
                loss.backward()
            loop.optimizer.step()
            loop.optimizer.zero_grad()
            loop.scheduler.step()
    assert np.mean(loop.predict().argmax(axis=1) == y) > 0.88 and loop.sampler.n_passes_ < 5
    assert loop.scheduler.get_last_lr() == [0]


@pytest.mark.parametrize(
    ("target", "options"),
    [(y, {}), (X[:, :3].copy(), {"criterion": nn.MSELoss})],
    ids=["classes", "regression"],
)
def test_no_step_reads_a_tensor(target, options, monkeypatch):
    monkeypatch.setattr(feedback, "MAX_BUFFERED_VALUES", 100)
    loop = PlainLoop(X, target, **options)
    while loop.sampler.progress < 1:
        for batch in loop.loader:
            with count_tensor_reads() as counter:
                loop.run_step(batch)
            assert not counter.n_reads
    assert loop.sampler.n_passes_ < 6


@pytest.mark.parametrize("n_steps", [0, 25, 31])
@pytest.mark.parametrize("schedule", SCHEDULE_NAMES)
def test_saved_state_resumes_exactly(schedule, n_steps, monkeypatch):
    monkeypatch.setattr(feedback, "MAX_BUFFERED_VALUES", 200)
    first, file = PlainLoop(X, y, schedule=schedule), io.BytesIO()
    if n_steps:
        first.train(n_steps)
    names = "module", "optimizer", "scheduler", "sampler"
    torch.save([getattr(first, name).state_dict() for name in names], file)
    file.seek(0)
    second = PlainLoop(X, y, schedule=schedule, random_state=1)
    for name, state in zip(names, torch.load(file), strict=True):
        getattr(second, name).load_state_dict(state)
    expected = PlainLoop(X, y, schedule=schedule).train()
    for loop in first.train(), second.train():
        assert_array_equal(loop.predict(), expected.predict())
        assert loop.sampler.sample_report().equals(expected.sampler.sample_report())


def test_state_is_a_copy_and_belongs_to_its_data_and_schedule():
    loop = PlainLoop(X, y).train(30)
    state, expected = loop.sampler.state_dict(), loop.sampler.sample_report()
    assert expected["n_reviews"].sum() == len(torch.cat(loop.batches))
    for _ in range(2):
        loop.train().sampler.load_state_dict(state)
        assert loop.sampler.sample_report().equals(expected)
    with pytest.raises(ValueError, match="another y"):
        ScheduledBatchSampler(y[::-1], 16).load_state_dict(state)
    with pytest.raises(ValueError, match="another data_schedule"):
        ScheduledBatchSampler(y, 16, "none").load_state_dict(state)


@pytest.mark.parametrize(
    ("options", "skipped"),
    # With workers, skipping only the last batch cannot be told from a break before it.
    [*itertools.product(LOADERS.values(), [[0], [3], range(7)]), ({}, [6])],
    ids=str,
)
def test_batch_without_reduce_loss_is_an_error(options, skipped):
    loop = PlainLoop(X[:350], y[:350], 50, loader_options=options)

    def train():
        for _ in range(4):
            for step, batch in enumerate(loop.loader):
                if step not in skipped:
                    loop.run_step(batch)

    with pytest.raises(RuntimeError, match="not passed to reduce_loss"):
        train()


@pytest.mark.parametrize(
    ("losses", "outputs", "message"),
    [
        (torch.tensor(1.0), torch.zeros(16, 3), "already reduced"),
        (torch.ones(16), torch.zeros(8, 3), "batch size is 16, but outputs"),
        (torch.ones(8), torch.zeros(16, 3), "batch size is 16, but losses"),
        (torch.ones(16), torch.zeros(16), "regression needs floats"),
        (torch.ones(16), torch.zeros(16, 3, requires_grad=True).softmax(1), "softmax"),
        (torch.ones(16), {"logits": torch.zeros(16, 3)}, "outputs as a tensor"),
    ],
)
def test_invalid_step_names_the_cause_and_can_be_repeated(losses, outputs, message):
    sampler = ScheduledBatchSampler(y, 16)
    next(iter(sampler))
    with pytest.raises((TypeError, ValueError), match=message):
        sampler.reduce_loss(losses, outputs)
    assert sampler.reduce_loss(torch.ones(16), torch.zeros(16, 3)) == 1
    with pytest.raises(RuntimeError, match="without a new batch"):
        sampler.reduce_loss(torch.ones(16), torch.zeros(16, 3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": []}, "each sample's label"),
        ({"y": ["a", "b"]}, "LabelEncoder"),
        ({"y": [0, -100]}, "class indices"),
        ({"y": [0.5, np.nan]}, "NaN"),
        ({"batch_size": 0}, "batch_size"),
        ({"max_epochs": 0}, "max_epochs"),
        ({"max_passes": np.nan}, "max_passes"),
        ({"lengths": [1, 2]}, "lengths"),
        ({"difficulty": [1, 2]}, "difficulty"),
        ({"data_schedule": CurriculumSchedule(scorer=max)}, "pass difficulty"),
        ({"data_schedule": "rbf", "y": X[:, 0]}, "one class for each sample"),
    ],
)
def test_invalid_argument_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        ScheduledBatchSampler(**{"y": y, "batch_size": 16} | arguments)


def test_budget_of_passes_is_exact_and_later_epochs_are_empty():
    sampler = ScheduledBatchSampler(y, 16, "none", max_epochs=5, max_passes=1.5)
    assert [sum(map(len, report_batches(sampler))) for _ in range(4)] == [400, 200, 0, 0]
    assert (sampler.n_passes_, sampler.progress) == (1.5, 1)


def test_sampler_without_a_limit_refuses_only_what_needs_progress():
    sampler = ScheduledBatchSampler(y, 16)
    assert all(report_batches(sampler) for _ in range(3))
    with pytest.raises(ValueError, match="max_epochs or max_passes"):
        _ = sampler.progress
    with pytest.raises(ValueError, match="max_epochs or max_passes"):
        report_batches(ScheduledBatchSampler(y, 16, "infobatch"))


def test_lengths_group_the_batches_and_difficulty_orders_a_curriculum():
    values = np.random.default_rng(0).permutation(400)
    batches = report_batches(ScheduledBatchSampler(y, 16, lengths=values))
    assert all(np.ptp(values[batch]) == 15 for batch in batches)
    sampler = ScheduledBatchSampler(y, 16, "curriculum", max_epochs=9, difficulty=values)
    assert values[np.concatenate(report_batches(sampler))].max() < 160


def test_torch_seed_determines_an_unseeded_sampler():
    def draw_batch(seed):
        torch.manual_seed(seed)
        return next(iter(ScheduledBatchSampler(y, 16)))

    assert draw_batch(0) == draw_batch(0) != draw_batch(1)


def test_wrapped_scheduler_of_full_epochs_equals_the_scheduler_itself():
    def record_lrs(is_wrapped):
        sampler, lrs = ScheduledBatchSampler(y, 30, "none", max_epochs=3), []
        optimizer = torch.optim.SGD([torch.zeros(1)], 0.1)
        scheduler = OneCycleLR(optimizer, 0.1, total_steps=42)
        scheduler = sampler.wrap_lr_scheduler(scheduler, 42) if is_wrapped else scheduler
        for batch in itertools.chain(sampler, sampler, sampler):
            sampler.reduce_loss(torch.ones(len(batch)), torch.zeros(len(batch), 3))
            optimizer.step()
            scheduler.step()
            lrs += scheduler.get_last_lr()
        return lrs

    assert record_lrs(is_wrapped=True) == record_lrs(is_wrapped=False)


def test_scheduler_of_another_length_or_without_one_is_refused():
    loop = PlainLoop(X, y)
    with pytest.raises(ValueError, match="total_steps=10"):
        loop.sampler.wrap_lr_scheduler(OneCycleLR(loop.optimizer, 0.1, total_steps=10), 20)
    with pytest.raises(TypeError, match="ReduceLROnPlateau"):
        loop.sampler.wrap_lr_scheduler(ReduceLROnPlateau(loop.optimizer), 20)
