"""The resolved hyperparameters of one fit."""

from dataclasses import dataclass, field

from leitnerskl.schedules.base import TrainingSet

# Stands for a callable that the user passed, so that the config holds only builtins.
CUSTOM = "custom"


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """What every ``"auto"`` resolved to. It is an estimator's ``config_``."""

    lr: float
    batch_size: int
    max_epochs: int | None
    max_passes: float | None = None
    # None leaves the learning rate constant, or to the user's LRScheduler.
    lr_schedule: str | None = "linear"
    warmup_fraction: float = 0.02
    optimizer: str = "adamw"
    optimizer_options: dict[str, object] = field(default_factory=dict)
    # None keeps the optimizer's own default.
    weight_decay: float | None = None
    # The limit to which memorization raises the weight decay. None keeps it constant.
    max_weight_decay: float | None = None
    # The passes for which the weight decay stays at its initial value.
    constant_decay_passes: float = 0.0
    # The estimate of `estimate_noise`, which the MLP's regularization follows.
    noise: float | None = None
    # See `InputShrinkage`. Release 0.6 raised it in short epochs, and its checkpoints still do.
    input_shrinkage: float = 0.0
    shrinkage_follows_epochs: bool = False
    # See `InterceptCalibration`.
    calibrates_intercept: bool = False
    max_gradient_norm: float | None = None
    mixed_precision: bool = False
    # None disables early stopping.
    patience: int | None = None
    # Whether `valid_loss` is the user's criterion, and not the task's default loss.
    validates_with_criterion: bool = False
    # Whether frozen batch normalization keeps its running statistics.
    freezes_statistics: bool = False
    # The values of `LeitnerSchedule`'s parameters.
    leniency: float | None = None
    min_batches: int = TrainingSet.min_batches
    # For pretrained models.
    head_lr_multiplier: float = 1.0
    freeze_embeddings: bool = False
    freeze_layers: int = 0
    skip_unused_tokens: bool = False
    uses_dropout: bool = True
    # The parameters that get `head_lr_multiplier`. None for a module that is not pretrained.
    head_parameter_names: tuple[str, ...] | None = None
