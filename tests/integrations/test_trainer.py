"""ScheduledTrainer, with tiny models."""

import datasets
import numpy as np
import pytest
import torch
import transformers
from plain_loops import N_TEXTS, AlternatingWeights, build_trainer
from torch.nn.functional import cross_entropy

from leitnerskl import RandomSchedule, ScheduledTrainer

pytestmark = pytest.mark.filterwarnings("ignore:.*(use of fork|will create .* worker processes)")


def get_weights(trainer):
    return torch.cat([each.detach().ravel() for each in trainer.model.parameters()])


def get_logged(trainer, key, column=None):
    return [record[column or key] for record in trainer.state.log_history if key in record]


def train(*args, **kwargs):
    trainer = build_trainer(*args, **kwargs)
    trainer.train()
    return trainer


def test_none_trains_as_the_trainer_does(tmp_path):
    options = {"dropout": 0.1, "num_train_epochs": 2, "per_device_train_batch_size": 50}
    expected = train(tmp_path, False, transformers.Trainer, **options)
    actual = train(tmp_path, "none", **options)
    assert torch.equal(get_weights(actual), get_weights(expected)) and actual.n_passes_ == 2


@pytest.mark.parametrize("schedule", ["leitner", "curriculum", "rbf", "infobatch"])
def test_schedule_learns_from_fewer_samples(schedule, tmp_path):
    trainer = train(
        tmp_path, schedule, num_train_epochs=8, train_sampling_strategy="group_by_length"
    )
    output = trainer.predict(trainer.eval_dataset)
    assert np.mean(output.predictions.argmax(axis=1) == output.label_ids) > 0.9
    assert trainer.sample_report()["n_reviews"].mean() == pytest.approx(trainer.n_passes_)
    assert trainer.n_passes_ < 7.9 and trainer.state.epoch == 8


@pytest.mark.parametrize("n_accumulated", [1, 4])
def test_epochs_evaluation_logs_and_bar_follow_shrinking_epochs(n_accumulated, tmp_path, capsys):
    trainer = build_trainer(
        tmp_path,
        AlternatingWeights(),
        gradient_accumulation_steps=n_accumulated,
        eval_strategy="epoch",
        logging_steps=1,
        disable_tqdm=False,
    )
    metrics, n_steps = trainer.train().metrics, {1: 12 + 3 * 6, 4: 3 + 3 * 2}[n_accumulated]
    assert trainer.state.global_step == trainer.state.max_steps == n_steps
    assert f"{n_steps}/{n_steps}" in capsys.readouterr().err
    assert get_logged(trainer, "eval_loss", "epoch") == [1, 2, 3, 4]
    assert get_logged(trainer, "eval_loss", "passes") == [1, 1.5, 2, 2.5]
    # A step's learning rate is that of the epoch at which the step before it ended.
    epochs = np.array([0, *get_logged(trainer, "loss", "epoch")[:-1]])
    step_size = 0.01 / (4 * 12 / n_accumulated)
    assert get_logged(trainer, "learning_rate") == pytest.approx(
        0.01 * (1 - epochs / 4), abs=step_size
    )
    assert trainer.lr_scheduler.get_last_lr()[0] == 0
    n_samples = metrics["train_samples_per_second"] * metrics["train_runtime"]
    assert n_samples == pytest.approx(2.5 * N_TEXTS, rel=0.01)


def test_fractional_intervals_and_epochs_follow_the_epochs(tmp_path):
    options = {"eval_strategy": "steps", "eval_steps": 0.2, "num_train_epochs": 2.5}
    trainer = train(tmp_path, AlternatingWeights(), **options)
    assert get_logged(trainer, "eval_loss", "epoch") == [0.5, 1, 1.5, 2, 2.5]
    assert trainer.lr_scheduler.get_last_lr()[0] == 0


def test_max_steps_counts_optimizer_steps(tmp_path):
    trainer = train(tmp_path, RandomSchedule(0.3), max_steps=21)
    assert trainer.state.global_step == 21 and trainer.state.epoch > 5
    assert trainer.lr_scheduler.get_last_lr()[0] == 0


class NoisyCollator:
    """Draws from torch's generator, as an augmentation does."""

    def __init__(self, collate):
        self.collate = collate

    def __call__(self, records):
        batch = self.collate(records)
        batch["attention_mask"][:, 1:] *= torch.rand(batch["attention_mask"][:, 1:].shape) < 0.9
        return batch


@pytest.mark.parametrize(
    "options",
    [
        {"save_strategy": "steps", "save_steps": 17},
        {"save_strategy": "epoch", "gradient_accumulation_steps": 2},
        {"save_strategy": "steps", "save_steps": 17, "max_steps": 40},
    ],
    ids=["steps", "epochs", "max_steps"],
)
def test_every_checkpoint_resumes_exactly(options, tmp_path):
    def run_trainer(directory, checkpoint=None):
        trainer = build_trainer(directory, dropout=0.1, num_train_epochs=5, **options)
        trainer.data_collator = NoisyCollator(trainer.data_collator)
        trainer.train(checkpoint)
        return trainer

    expected = run_trainer(tmp_path / "first")
    checkpoints = list((tmp_path / "first").glob("checkpoint-*"))
    assert len(checkpoints) > 2 and expected.n_passes_ < expected.state.epoch
    for checkpoint in checkpoints:
        actual = run_trainer(tmp_path / "second", str(checkpoint))
        assert torch.equal(get_weights(actual), get_weights(expected))
        assert (actual.state.epoch, actual.n_passes_) == (expected.state.epoch, expected.n_passes_)


@pytest.mark.parametrize("schedules", [("none", "leitner"), ("leitner", "none")])
def test_checkpoint_of_another_schedule_is_refused(schedules, tmp_path):
    train(tmp_path, schedules[0], save_strategy="epoch", num_train_epochs=1)
    with pytest.raises(ValueError, match=f"cannot resume with data_schedule='{schedules[1]}'"):
        build_trainer(tmp_path, schedules[1]).train(resume_from_checkpoint=True)


class OwnLossTrainer(ScheduledTrainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        labels = inputs.pop("labels")
        return cross_entropy(model(**inputs).logits, labels)


@pytest.mark.parametrize(
    ("options", "smoothing"),
    [
        ({}, 0),
        ({"cls": OwnLossTrainer}, 0),
        ({"label_smoothing_factor": 0.2}, 0.2),
        ({"bf16": True}, 0),
    ],
    ids=["model's loss", "subclass", "label smoothing", "bfloat16"],
)
def test_weights_reach_the_gradient_of_any_loss(options, smoothing, tmp_path):
    step = {"per_device_train_batch_size": N_TEXTS, "num_train_epochs": 1, "learning_rate": 1}
    trainer = build_trainer(
        tmp_path, AlternatingWeights(), optim="sgd", max_grad_norm=0, **step, **options
    )
    batch = trainer.data_collator(
        [{k: v for k, v in each.items() if k != "unused"} for each in trainer.train_dataset]
    )
    weight = trainer.model.classifier.weight
    losses = cross_entropy(
        trainer.model(**batch).logits, batch["labels"], reduction="none", label_smoothing=smoothing
    )
    weighted, unweighted = (
        torch.autograd.grad((losses * each).mean(), weight, retain_graph=True)[0]
        for each in (0.5 + torch.arange(N_TEXTS) % 2, 1)
    )
    before = weight.detach().clone()
    trainer.train()
    gradient = before - weight.detach()
    assert (gradient - weighted).norm() < 0.2 * (gradient - unweighted).norm()


def test_images_of_a_hugging_face_dataset_train_with_workers_and_load_only_when_selected(tmp_path):
    def load_images(batch):
        with (tmp_path / "loaded.txt").open("a") as file:
            file.write("x" * len(batch["label"]))
        pixels = [torch.randn(3, 8, 8) + 2 * label for label in batch["label"]]
        return {"pixel_values": pixels, "labels": batch["label"]}

    transformers.set_seed(0)
    dataset = datasets.Dataset.from_dict({"label": [0, 1] * 100}).with_transform(load_images)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.ViTConfig(image_size=8, patch_size=4, num_attention_heads=1, **sizes)
    arguments = transformers.TrainingArguments(
        str(tmp_path),
        num_train_epochs=6,
        learning_rate=0.03,
        remove_unused_columns=False,
        dataloader_num_workers=1,
        dataloader_persistent_workers=True,
        dataloader_multiprocessing_context="fork",
        save_strategy="no",
        use_cpu=True,
    )
    model = transformers.ViTForImageClassification(config)
    trainer = ScheduledTrainer(model, arguments, train_dataset=dataset)
    trainer.train()
    assert len((tmp_path / "loaded.txt").read_text()) == round(200 * trainer.n_passes_) + 1 < 700
    assert trainer.evaluate(dataset)["eval_loss"] < 0.1


def test_collator_that_reorders_samples_is_refused(tmp_path):
    trainer = build_trainer(tmp_path)
    collate = trainer.data_collator
    trainer.data_collator = lambda records: collate(records[::-1])
    with pytest.raises(ValueError, match="must not mix, reorder"):
        trainer.train()


@pytest.mark.parametrize(
    "options",
    [
        {"train_sampling_strategy": "sequential"},
        {"dataloader_in_order": False},
        {"ignore_data_skip": True},
    ],
    ids=str,
)
def test_unsupported_argument_is_named(options, tmp_path):
    with pytest.raises(ValueError, match=next(iter(options))):
        train(tmp_path, **options)
