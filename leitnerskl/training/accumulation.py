"""Gradient accumulation that keeps the criterion's own normalization.

A micro-batch's outputs are repeated to the size of the whole batch, beside the whole batch's
targets. Their gradient is then exact for any criterion that adds up a term for each sample,
whether it divides by the batch size, by the sum of class weights or not at all.
"""

import torch

from leitnerskl.data.batch import Batch
from leitnerskl.sampling.outputs import (
    Outputs,
    concatenate_outputs,
    has_sample_rows,
    select_outputs,
)
from leitnerskl.schedules.clock import MIN_EPOCH_SIZE
from leitnerskl.training.criterion import CriterionNet

# The criterion is verified in each epoch's first steps. In step 0, all outputs may be equal.
N_VERIFIED_STEPS = 2


def accumulate_gradients(
    net: CriterionNet, batch: Batch, n_parts: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Backpropagate this rank's `batch` in micro-batches, and return the loss and predictions.

    The loss is that of all ranks.
    """
    epoch, size = net.training_state_.epoch, len(batch.sample_indices)
    (target,) = epoch.gather_batch((batch.target,))
    shard = epoch.group.get_shard(len(target))
    # The gradients are averaged over the ranks afterwards.
    scale = 1 if size == len(target) else epoch.group.size
    parts, gradients = [], []
    for positions in torch.arange(size).tensor_split(max(1, min(n_parts, size // MIN_EPOCH_SIZE))):
        rows = slice(int(positions[0]), int(positions[-1]) + 1)
        part = batch.select(rows)
        y_pred = net.infer(part.inputs)
        net.weight_outputs(y_pred, rows)
        outputs = net.select_criterion_inputs(y_pred, part.target)
        if not all(isinstance(each, torch.Tensor) for each in outputs):
            raise _build_error(net, "takes outputs that are not tensors")
        part_gradients = _compute_gradients(net, outputs, target, shard.start + rows.start)
        pairs = zip(outputs, part_gradients, strict=True)
        trained = {output: scale * gradient for output, gradient in pairs if output.requires_grad}
        torch.autograd.backward(list(trained), list(trained.values()))
        parts.append(tuple(each.detach() for each in outputs))
        gradients.append(part_gradients[0])
    outputs = concatenate_outputs(parts)

    predictions, *others = epoch.gather_batch(outputs)
    predictions = predictions.detach().requires_grad_()
    loss = net.compute_loss((predictions, *others), target)
    loss.backward()  # It reaches the criterion's own parameters.
    if epoch.step < N_VERIFIED_STEPS:
        expected = predictions.grad[shard]
        is_exact = not (torch.cat(gradients) - expected).norm() > 1e-3 * expected.norm()
        if not all(epoch.group.gather(is_exact)):
            raise _build_error(net, "is not a sum or mean of a term for each sample")
    return loss, outputs[0]


def _compute_gradients(
    net: CriterionNet, outputs: Outputs, target: torch.Tensor, start: int
) -> Outputs:
    """Return the gradients of the `outputs` that are the rows from `start` on of a whole batch."""
    size, n_samples = len(outputs[0]), len(target)
    rows = (torch.arange(n_samples, device=target.device) - start) % size
    repeated = tuple(each.detach() for each in select_outputs(outputs, rows))
    leaves = [each.requires_grad_() for each in repeated if each.is_floating_point()]
    loss = net.compute_loss(repeated, target)
    gradients = dict(
        zip(leaves, torch.autograd.grad(loss, leaves, materialize_grads=True), strict=True)
    )
    return tuple(
        gradients.get(leaf, leaf)[start : start + size]
        if has_sample_rows(output, outputs)
        else gradients.get(leaf, leaf) * (size / n_samples)
        for output, leaf in zip(outputs, repeated, strict=True)
    )


def _build_error(net: CriterionNet, reason: str) -> ValueError:
    return ValueError(
        f"criterion={type(net.criterion_).__name__} {reason}, so a batch cannot be split into "
        "micro-batches. Use gradient_accumulation_steps=1."
    )
