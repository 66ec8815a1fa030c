"""What has been done to a pretrained model's head, pooling and freezing."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple


class Freezing(NamedTuple):
    embeddings: bool
    n_layers: int


@dataclass(frozen=True)
class Adaptation:
    """How a model differs from the stock one. The model holds it, so its copies do too."""

    # Whether the last layer is the one that `add_mean_pooling` appended.
    has_pooling_layer: bool = False
    # Whether the dense layer before the head standardizes its features, and so is no part of it.
    standardizes_features: bool = False
    # Whether `standardize_features` has yet to set that layer.
    needs_standardization: bool = False
    # Whether the head is a linear probe of a wholly frozen backbone.
    has_probe_head: bool = False
    # Beside adapters: the modules that train whole, and the parameters that peft trains.
    fully_trained_modules: tuple[str, ...] = ()
    adapter_parameter_names: tuple[str, ...] = ()
    # What `freeze_backbone` last applied.
    freezing: Freezing | None = None

    def get_architecture(self) -> dict[str, bool]:
        """Return the fields that still hold when the model is exported and loaded again."""
        return {
            "has_pooling_layer": self.has_pooling_layer,
            "standardizes_features": self.standardizes_features,
        }


def get_adaptation(model: Any) -> Adaptation:
    return getattr(model, "adaptation", Adaptation())


def update_adaptation(model: Any, **changes: Any) -> None:
    model.adaptation = replace(get_adaptation(model), **changes)
