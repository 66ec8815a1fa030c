"""AdamW with a low-rank, Kronecker-factored gradient preconditioner."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch.optim.adamw import adamw

from leitnerskl._checks import check_flag, check_integer, check_number

DEFAULT_RANK = 32
# A shorter axis has nothing to precondition. A longer one is a vocabulary, and would be costly.
MIN_AXIS_SIZE, MAX_AXIS_SIZE = 3, 4096
# The eigenvectors change slowly, so the covariance is sampled on a few steps per update.
SAMPLES_PER_UPDATE = 8
# The first estimates are poor, so they are replaced on these steps too.
WARMUP_UPDATE_STEPS = (1, 4, 16)
EMA_DECAY = 0.85
# Eigenvalues under this fraction of the mean variance are noise, and are not amplified.
EIGENVALUE_FLOOR = 0.1
# The previous basis regularizes a rank-deficient sketch, whose null space rounding would choose.
BASIS_REGULARIZATION = 1e-3
STATE_KEYS = [(f"directions_{axis}", f"sketch_{axis}", f"correction_{axis}") for axis in (0, 1)]


class WhitenedAdamW(torch.optim.Optimizer):
    """AdamW on gradients that are whitened by a low-rank, Kronecker-factored preconditioner.

    Correlated features put most of a layer's gradient ``G`` into a few directions, which slows
    learning in all others. Subspace iteration tracks the leading eigenvectors ``U`` and eigenvalues
    ``s`` of a moving average of ``G @ G.T``, and ``grad`` is replaced in place by::

        G + U @ diag(sqrt(min(1, s_floor / s)) - 1) @ U.T @ G

    where ``s_floor`` is the smallest tracked eigenvalue, or a tenth of the mean variance if that
    is larger. The same is then done for ``G.T``, and AdamW takes its step.

    Its relatives are Shampoo, which applies full-rank inverse fourth roots on both sides; SOAP,
    which runs Adam in Shampoo's eigenbasis; and the online natural gradient of Povey et al. (2015),
    whose factors are also low-rank plus a multiple of the identity.

    Parameters
    ----------
    params : iterable
        Parameters or parameter groups, as for any torch optimizer.
    lr : float, default=0.003
        The learning rate, on AdamW's scale.
    betas : pair of float, default=(0.7, 0.95)
        Adam's decay rates. Whitened steps need less momentum than plain ones.
    eps : float, default=1e-8
        The term that Adam adds to its denominator.
    weight_decay : float, default=0.01
        The decoupled weight decay.
    axes : tuple of int, default=(0, 1)
        The axes to precondition: 0 is a parameter's first dimension, and 1 all others together.
        An axis of over 4,096 entries is skipped.
    ranks : sequence of int, default=()
        The number of eigenvectors for the first matrices of each group, in their order.
        0 skips a matrix, and those that are not listed get 32.
    update_every : int, default=64
        The steps between updates of the eigenvectors, at least 8.
    masked : bool, default=True
        Honor gradient masks: an entry whose gradient is zero stays zero, and one that has never
        had a gradient is not decayed. False is faster, for a module that masks nothing.

    Examples
    --------
    >>> import torch
    >>> from skorch import NeuralNetClassifier
    >>> from leitnerskl import WhitenedAdamW
    >>> net = NeuralNetClassifier(
    ...     torch.nn.Linear(4, 2), criterion=torch.nn.CrossEntropyLoss, optimizer=WhitenedAdamW
    ... )
    >>> net = net.set_params(verbose=0).fit(torch.randn(100, 4), torch.arange(100) % 2)
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 0.003,
        betas: tuple[float, float] = (0.7, 0.95),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        axes: tuple[int, ...] = (0, 1),
        ranks: Sequence[int] = (),
        update_every: int = 64,
        masked: bool = True,
    ) -> None:
        for name, value in (("lr", lr), ("eps", eps), ("weight_decay", weight_decay)):
            check_number(value, name, 0)
        for beta in betas:
            check_number(beta, "betas", 0, 1, "left")
        for axis in axes:
            check_integer(axis, "axes", 0, 1)
        for rank in ranks:
            check_integer(rank, "ranks", 0)
        check_integer(update_every, "update_every", SAMPLES_PER_UPDATE)
        check_flag(masked, "masked")
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        defaults |= {"axes": axes, "ranks": tuple(ranks), "update_every": update_every}
        # torch reads "fused" to load the step counts onto the parameters' device.
        super().__init__(params, defaults | {"masked": masked, "fused": True})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take one step.

        Parameters
        ----------
        closure : callable or None, default=None
            Computes the gradients, and returns the loss.

        Returns
        -------
        Tensor or None
            What `closure` returned.
        """
        with torch.enable_grad():
            loss = None if closure is None else closure()
        with torch.no_grad():
            for group in self.param_groups:
                self._step_group(group)
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        # torch's version spends a twentieth of a small model's step in profiler hooks.
        if not set_to_none:
            super().zero_grad(set_to_none)
            return
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None

    def _step_group(self, group: dict[str, Any]) -> None:
        parameters = [each for each in group["params"] if each.grad is not None]
        gradients = [each.grad for each in parameters]
        states = [self.state[each] for each in parameters]
        is_masked = group.get("masked", False)
        for parameter, gradient, state in zip(parameters, gradients, states, strict=True):
            if not state:
                state.update(_build_state(parameter, _get_rank(parameter, group), group["axes"]))
            state["n_steps"] += 1  # Reading "step" would wait for the device.
            mask = gradient != 0 if is_masked else None
            if gradient.ndim > 1:
                _precondition(gradient, state, group)
            if mask is not None:
                gradient.mul_(mask)
                is_trained = mask.logical_or_(state["square"])
                parameter.addcmul_(
                    parameter, is_trained, value=-group["lr"] * group["weight_decay"]
                )
        is_fused = all(map(supports_fused_step, parameters))
        adamw(
            parameters,
            gradients,
            exp_avgs=[state["mean"] for state in states],
            exp_avg_sqs=[state["square"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=is_fused,
            amsgrad=False,
            maximize=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=0 if is_masked else group["weight_decay"],
            eps=group["eps"],
        )


def supports_fused_step(parameter: torch.Tensor) -> bool:
    """Tell whether torch's fused kernels, which ignore strides, can update `parameter`."""
    gradient = parameter.grad
    return gradient is None or (
        not gradient.is_sparse
        and gradient.is_floating_point()
        and gradient.is_contiguous()
        and parameter.is_contiguous()
    )


def _get_rank(parameter: torch.Tensor, group: dict[str, Any]) -> int:
    if parameter.ndim < 2 or parameter.is_complex():
        return 0
    is_lazy = torch.nn.parameter.is_lazy
    matrices = [id(each) for each in group["params"] if not is_lazy(each) and each.ndim > 1]
    return dict(zip(matrices, group["ranks"], strict=False)).get(id(parameter), DEFAULT_RANK)


def _build_state(parameter: torch.Tensor, rank: int, axes: tuple[int, ...]) -> dict[str, Any]:
    if parameter.grad is not None and parameter.grad.is_sparse:
        raise ValueError("WhitenedAdamW takes no sparse gradients: use torch.optim.SparseAdam.")
    state = {
        "n_steps": 0,
        "step": parameter.new_zeros((), dtype=torch.float32),
        "mean": torch.zeros_like(parameter),
        "square": torch.zeros_like(parameter),
    }
    for axis in axes if rank else ():
        if MIN_AXIS_SIZE <= (size := parameter.flatten(1).shape[axis]) <= MAX_AXIS_SIZE:
            basis = np.random.default_rng(0).normal(0, size**-0.5, (min(rank, size), size))
            tensors = map(parameter.new_tensor, (basis, 0 * basis, 0 * basis))
            state.update(zip(STATE_KEYS[axis], tensors, strict=True))
    return state


def _precondition(gradient: torch.Tensor, state: dict[str, Any], group: dict[str, Any]) -> None:
    step, update_every = state["n_steps"], group["update_every"]
    flat = gradient.flatten(1)
    for axis in group["axes"]:
        if STATE_KEYS[axis][0] not in state:
            continue
        matrix = flat.T if axis else flat
        basis, sketch, correction = (state[key] for key in STATE_KEYS[axis])
        projection = torch.mm(basis, matrix)
        if step <= WARMUP_UPDATE_STEPS[-1] or step % (update_every // SAMPLES_PER_UPDATE) == 0:
            sketch.addmm_(projection, matrix.T, beta=EMA_DECAY)
        if step in WARMUP_UPDATE_STEPS or step % update_every == 0:
            _update_basis(basis, sketch, correction)
            projection = torch.mm(basis, matrix)
        matrix.addmm_(correction.T, projection)
    if gradient.ndim > 2:  # With channels last, `flat` is a copy.
        gradient.copy_(flat.view_as(gradient))


def _update_basis(basis: torch.Tensor, sketch: torch.Tensor, correction: torch.Tensor) -> None:
    # In float32, rounding errors would leak into gradients that are zero, and Adam would
    # amplify them. A fit that is no longer finite is reported elsewhere.
    device = "cpu" if sketch.is_mps else sketch.device  # MPS has no float64.
    exact = sketch.to(device).double().nan_to_num(0, 0, 0)
    exact += BASIS_REGULARIZATION * exact.norm(dim=0) * basis.to(device).double()
    vectors, eigenvalues, _ = torch.linalg.svd(exact.T, full_matrices=False)
    mean_variance_floor = EIGENVALUE_FLOOR * eigenvalues.sum() / len(vectors)
    floor = torch.maximum(eigenvalues[-1], mean_variance_floor).clamp_(min=1e-30)
    scales = (eigenvalues / floor).clamp_(min=1).rsqrt_()
    for target, factor in ((basis, 1), (sketch, eigenvalues), (correction, scales - 1)):
        target.copy_((vectors * factor).T.to(target.dtype))
