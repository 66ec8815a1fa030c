"""Elastic weight consolidation, against forgetting the skipped samples."""

from typing import Any, Self

import numpy as np
import torch
from skorch import NeuralNet
from skorch.callbacks import Callback

from leitnerskl._checks import check_flag, check_integer, check_number
from leitnerskl.callbacks.fisher import compute_diagonal_fisher
from leitnerskl.sampling.sampler import ScheduledBatchSampler
from leitnerskl.training.sampler_net import SamplerNet


class ElasticWeightConsolidation(Callback):
    """Penalize changes to important parameters since the schedule last covered the samples.

    This is online EWC (Kirkpatrick et al., 2017; Schwarz et al., 2018). Each step gets the
    gradient of ``strength / 2 * sum(fisher * (parameter - anchor) ** 2)``. The anchor moves
    after each epoch that ends a cycle, which is ``ends_cycle`` in the history. Each fit
    starts without one.

    Parameters
    ----------
    strength : float, default=1.0
        The weight of the penalty, relative to a loss that is a mean over samples.
    decay : float, default=0.5
        The fraction of the old Fisher information that is kept when a new one is added.
    n_rows : int or None, default=128
        How many training samples, selected or skipped, are drawn for each new Fisher information.
        None is all. Each costs a backward pass of its own, which the history counts as
        ``extra_rows``.
    empirical : bool, default=False
        Take the gradients at the samples' labels. False takes the expectation over the
        model's own prediction, so that wrong labels have no effect.

    Attributes
    ----------
    anchor_, fisher_ : dict of Tensor
        The parameters at the latest anchor and their importance, by parameter name.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from leitnerskl import ElasticWeightConsolidation, ScheduledMLPClassifier
    >>> ewc = ElasticWeightConsolidation(n_rows=20)
    >>> clf = ScheduledMLPClassifier(data_schedule="random", max_epochs=5, callbacks=[ewc])
    >>> clf.fit(*load_iris(return_X_y=True)).history_[:, "extra_rows"]
    [0, 20, 0, 20, 0]
    """

    def __init__(
        self,
        strength: float = 1.0,
        decay: float = 0.5,
        *,
        n_rows: int | None = 128,
        empirical: bool = False,
    ) -> None:
        self.strength = strength
        self.decay = decay
        self.n_rows = n_rows
        self.empirical = empirical

    def initialize(self) -> Self:
        self.anchor_: dict[str, torch.Tensor] = {}
        self.fisher_: dict[str, torch.Tensor] = {}
        return self

    def on_train_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        check_number(self.strength, "strength", 0)
        check_number(self.decay, "decay", 0, 1)
        check_flag(self.empirical, "empirical")
        if self.n_rows is not None:
            check_integer(self.n_rows, "n_rows", 1)
        if not isinstance(net, SamplerNet):
            raise TypeError("ElasticWeightConsolidation needs a net with DataScheduleMixin.")
        self.initialize()

    def on_epoch_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        net.training_state_.data.require_classes("ElasticWeightConsolidation")

    @torch.no_grad()
    def on_grad_computed(self, net: NeuralNet, named_parameters: Any, **kwargs: Any) -> None:
        for name, parameter in net.module_.named_parameters():
            if name in self.anchor_ and (gradient := parameter.grad) is not None:
                penalty = (parameter - self.anchor_[name]).mul_(self.fisher_[name])
                if gradient.is_sparse:
                    penalty = penalty.sparse_mask(gradient.coalesce())
                gradient.add_(penalty, alpha=self.strength)

    def on_epoch_end(self, net: NeuralNet, dataset_train: object = None, **kwargs: Any) -> None:
        sampler: ScheduledBatchSampler = net.training_state_
        record = net.history[-1]
        record.setdefault("extra_rows", 0)
        if not record["ends_cycle"] or sampler.should_stop or not self.strength:
            return
        # A separate stream leaves the fit's samples and batches as they are without EWC.
        rng = np.random.Generator(sampler.rng.bit_generator.jumped())  # type: ignore[attr-defined]
        n_samples = sampler.data.n_rows
        indices = rng.choice(n_samples, min(self.n_rows or n_samples, n_samples), replace=False)
        fisher = compute_diagonal_fisher(net, dataset_train, indices, self.empirical, rng)
        for name, values in fisher.items():
            self.fisher_[name] = values + self.decay * self.fisher_.get(name, 0)
            self.anchor_[name] = net.module_.get_parameter(name).detach().clone()
        record["extra_rows"] += len(indices)
