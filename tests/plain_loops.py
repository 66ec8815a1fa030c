"""A plain training loop and a Trainer, for the tests of the sampler in one process and in two."""

import numpy as np
import torch
from released_objects import SAMPLE_DIRECTORY, make_texts
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
lazy import transformers

from leitnerskl import BaseSchedule, ScheduledBatchSampler
lazy from leitnerskl import ScheduledTrainer

N_TEXTS = 192


class AlternatingWeights(BaseSchedule):
    """Selects all samples, and then the first half. Odd samples count three times as much."""

    needs_classes = False

    def select(self, clock, rng):
        indices = np.arange(clock.n_rows // (2 if clock.epochs_done else 1))
        return indices, 1.0 + 2 * (indices % 2)


class PlainLoop:
    """A linear model, trained with SGD and a linear decay."""

    def __init__(
        self,
        X,
        y,
        batch_size=16,
        schedule="leitner",
        *,
        n_outputs=3,
        criterion=nn.CrossEntropyLoss,
        loader_options=None,
        **sampler_options,
    ):
        torch.manual_seed(0)
        self.X, self.criterion = torch.tensor(X), criterion(reduction="none")
        self.module = self.model = nn.Linear(X.shape[1], n_outputs)
        if torch.distributed.is_initialized():
            self.model = nn.parallel.DistributedDataParallel(self.module)
        options = {"max_epochs": 6, "random_state": 0} | sampler_options
        self.sampler = ScheduledBatchSampler(y, batch_size, schedule, **options)
        dataset = TensorDataset(self.X, torch.tensor(y), torch.arange(len(y)))
        self.loader = DataLoader(dataset, batch_sampler=self.sampler, **loader_options or {})
        self.optimizer = torch.optim.SGD(self.model.parameters(), 0.2)
        decay = torch.optim.lr_scheduler.LinearLR(self.optimizer, 1, 0, total_iters=100)
        self.scheduler = self.sampler.wrap_lr_scheduler(decay, 100)
        self.batches = []

    def run_step(self, batch):
        inputs, target, indices = batch
        outputs = self.model(inputs).squeeze(1)
        loss = self.sampler.reduce_loss(self.criterion(outputs, target), outputs)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.scheduler.step()
        self.batches.append(indices)

    def train(self, max_steps=None):
        while self.sampler.progress < 1:
            for batch in self.loader:
                self.run_step(batch)
                if len(self.batches) == max_steps:
                    return self
        return self

    def predict(self):
        return self.module(self.X).detach().numpy()


def build_trainer(
    directory, schedule="leitner", cls=None, dropout=0.0, trainer_options=(), **options
):
    """Return a trainer of a tiny BERT. A `schedule` of False is not passed, as for the Trainer."""
    transformers.set_seed(0)
    path = SAMPLE_DIRECTORY / "tiny_bert"
    tokenizer = transformers.AutoTokenizer.from_pretrained(path)
    texts, labels = make_texts(N_TEXTS)
    labels = np.unique(labels, return_inverse=True)[1].tolist()
    dropouts = dict.fromkeys(["hidden_dropout_prob", "attention_probs_dropout_prob"], dropout)
    config = transformers.AutoConfig.from_pretrained(path, num_labels=max(labels) + 1, **dropouts)
    config.update({"hidden_size": 32, "initializer_range": 0.2})
    records = [
        {**tokenizer(text), "label": label, "unused": text}
        for text, label in zip(texts, labels, strict=True)
    ]
    defaults = {
        "num_train_epochs": 4,
        "per_device_train_batch_size": 16,
        "per_device_eval_batch_size": 64,
        "learning_rate": 0.01,
        "save_strategy": "no",
        "disable_tqdm": True,
        "use_cpu": True,
    }
    arguments = {"train_dataset": records, "eval_dataset": records, **dict(trainer_options)}
    trainer = (cls or ScheduledTrainer)(
        transformers.AutoModelForSequenceClassification.from_config(config),
        transformers.TrainingArguments(str(directory), **defaults | options),
        processing_class=tokenizer,
        **arguments | ({} if schedule is False else {"data_schedule": schedule}),
    )
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer
