"""The callback that saves each epoch, and restores a saved one."""

import logging
from typing import Any

import torch
from skorch import NeuralNet
from skorch.callbacks import Callback

from leitnerskl._types import State
from leitnerskl.checkpoint.attributes import AttributeTracker, refuse_checkpointing
from leitnerskl.checkpoint.directory import CheckpointDirectory
from leitnerskl.checkpoint.file_format import encode_value
from leitnerskl.sampling.sampler import ScheduledBatchSampler
from leitnerskl.training.rng import get_global_rng_state, set_global_rng_state

logger = logging.getLogger("leitnerskl")


class CheckpointCallback(Callback):
    """Resumes from `saved`, if given, and writes `header` into every checkpoint.

    It follows every callback that has state, so that they have all begun or ended when it acts.
    """

    def __init__(self, directory: CheckpointDirectory, header: State, saved: State | None) -> None:
        self.directory = directory
        self.header = header
        self.saved = saved

    def on_train_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        sampler: ScheduledBatchSampler = net.training_state_
        self.modules_ = torch.nn.ModuleDict({"module": net.module_, "criterion": net.criterion_})
        stateless = self, net.schedule_callback_
        owners = {
            **dict(list(self.modules_.named_modules())[1:]),
            "optimizer": net.optimizer_,
            **{f"callbacks.{name}": each for name, each in net.callbacks_ if each not in stateless},
        }
        opaque = [net, net.history, sampler, *self.modules_.parameters()]
        self.tracker_ = AttributeTracker(owners, opaque)
        # What only follows the mode is not state: each epoch sets the mode again.
        for is_training in (not net.module_.training, net.module_.training):
            net.module_.train(is_training)
            self.tracker_.add_baseline()
        _check_schedule_state(sampler)
        if self.saved is not None:
            self._restore(net, self.saved)
            self.saved = None
        logger.info("Starting after epoch %d in %s", sampler.clock.epochs_done, self.directory.path)

    def on_epoch_end(self, net: NeuralNet, **kwargs: Any) -> None:
        sampler: ScheduledBatchSampler = net.training_state_
        sampler.stop_requested = any(sampler.group.gather(sampler.stop_requested))
        if not sampler.group.is_main:
            return
        _check_schedule_state(sampler)
        parameters = dict(self.modules_.named_parameters())
        records = list(net.history)[-sampler.clock.epochs_done :]
        global_rngs = get_global_rng_state(torch.device(net.device))
        checkpoint = {
            **self.header,
            "parameters": {name: parameter.detach() for name, parameter in parameters.items()},
            "frozen": [name for name, each in parameters.items() if not each.requires_grad],
            "buffers": dict(self.modules_.named_buffers()),
            "optimizer": None if sampler.should_stop else net.optimizer_.state_dict(),
            "training_state": sampler.get_state() | {"global_rngs": global_rngs},
            # skorch's Checkpoint names its files after an epoch's last batch.
            "history": [{**record, "batches": record["batches"][-1:]} for record in records],
            "attributes": self.tracker_.get_changes(),
        }
        with refuse_checkpointing("this history or optimizer"):
            self.directory.save(sampler.clock.epochs_done, checkpoint)

    def on_train_end(self, net: NeuralNet, **kwargs: Any) -> None:
        del self.tracker_, self.modules_

    def __getstate__(self) -> State:
        return {"directory": self.directory}

    def _restore(self, net: NeuralNet, saved: State) -> None:
        parameters = dict(self.modules_.named_parameters())
        shapes = {name: values.shape for name, values in saved["parameters"].items()}
        if shapes != {name: parameter.shape for name, parameter in parameters.items()}:
            raise ValueError("The checkpoint in checkpoint_dir has another module's parameters.")
        for name, parameter in parameters.items():
            parameter.requires_grad_(name not in saved["frozen"])
            parameter.detach().copy_(saved["parameters"][name])
        for name, values in saved["buffers"].items():
            _set_buffer(self.modules_, name, values)
        if saved["optimizer"] is not None:
            net.optimizer_.load_state_dict(saved["optimizer"])
        self.tracker_.apply_changes(saved["attributes"])
        net.history.extend(saved["history"])
        net.training_state_.set_state(saved["training_state"])
        set_global_rng_state(saved["training_state"]["global_rngs"], torch.device(net.device))


def _check_schedule_state(sampler: ScheduledBatchSampler) -> None:
    for name, value in sampler.get_schedule_state().items():
        with refuse_checkpointing(f"data_schedule's attribute {name}"):
            encode_value(value, [])


def _set_buffer(root: torch.nn.Module, name: str, values: torch.Tensor) -> None:
    path, _, leaf = name.rpartition(".")
    owner = root.get_submodule(path)
    current = getattr(owner, leaf, None)
    if current is not None and (current.shape, current.dtype) == (values.shape, values.dtype):
        if not torch.equal(current, values):
            current.copy_(values)  # In place, as layers can share a buffer.
    elif hasattr(owner, leaf):
        setattr(owner, leaf, values)
    else:
        owner.register_buffer(leaf, values)
