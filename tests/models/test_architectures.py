"""Across architectures and adapters: what trains, what stays constant, and what is exported."""

import pickle
from functools import partial

import numpy as np
import peft
import pytest
import timm
import torch
import transformers
from helpers import assert_same_predictions
from numpy.testing import assert_allclose
from PIL import Image
from released_objects import SAMPLE_DIRECTORY, make_texts
from skorch.callbacks import Callback

from leitnerskl import ScheduledImageClassifier, ScheduledTransformerClassifier

TEXTS, LABELS = make_texts(12)
IMAGES = list(
    map(
        Image.fromarray,
        np.random.default_rng(0).integers(256, size=(12, 40, 24, 3), dtype=np.uint8),
    )
)
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
ENCODER = {**SIZES, "intermediate_size": 16}
VIT = {**ENCODER, "image_size": 32, "patch_size": 16}
TEXT = {"vocab_size": 10, "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
STAGES = {"hidden_sizes": [16, 16], "depths": [1, 1]}
# By model type: the options of its config, and the names of its output layers.
TEXT_MODELS = {
    "bert": (ENCODER, "classifier"),
    "distilbert": ({**SIZES, "hidden_dim": 16}, "classifier"),
    "roberta": (ENCODER, "classifier.out_proj"),
    "electra": ({**ENCODER, "embedding_size": 16}, "classifier.out_proj"),
    "gpt2": (SIZES, "score"),
    "llama": (ENCODER, "score"),
}
IMAGE_MODELS = {
    "vit": (VIT, "classifier"),
    "deit": (VIT, "cls_classifier distillation_classifier"),
    "clip": ({"vision_config": VIT, "text_config": ENCODER}, "classifier"),
    "siglip": ({"vision_config": VIT, "text_config": ENCODER}, "classifier"),
    "resnet": ({**STAGES, "embedding_size": 16, "layer_type": "basic"}, "classifier.1"),
    "convnext": ({**STAGES, "num_stages": 2}, "classifier"),
    "test_resnet": ({}, "timm_model.fc"),
    "deit_tiny_distilled_patch16_224": (
        {"depth": 2, "embed_dim": 12},
        "timm_model.head timm_model.head_dist",
    ),
}
LINEAR = {"target_modules": "all-linear"}
ADAPTERS = {
    "lora": partial(peft.LoraConfig, r=2, **LINEAR),
    "dora": partial(peft.LoraConfig, r=2, use_dora=True),
    "biases": partial(peft.LoraConfig, r=2, bias="all"),
    "lora biases": partial(peft.LoraConfig, r=2, bias="lora_only"),
    "tokens": partial(peft.LoraConfig, r=2, trainable_token_indices=[7, 8, 9]),
    "saved modules": partial(peft.LoraConfig, r=2, modules_to_save=["LayerNorm"]),
    "adalora": partial(peft.AdaLoraConfig, init_r=2, total_step=10),
    "ia3": peft.IA3Config,
    "loha": partial(peft.LoHaConfig, r=2),
    "lokr": partial(peft.LoKrConfig, r=2),
    "oft": partial(peft.OFTConfig, oft_block_size=4, target_modules=["query"]),
    "layer norms": partial(peft.LNTuningConfig, target_modules=["LayerNorm"]),
}
CASES = [(name, None) for name in TEXT_MODELS | IMAGE_MODELS]
CASES += [(name, "lora") for name in TEXT_MODELS | IMAGE_MODELS if "resnet" not in name]
CASES += [("bert", name) for name in ADAPTERS if name != "lora"]
pytestmark = pytest.mark.filterwarnings("ignore:fan_in_fan_out is set", "ignore:Unsupported layer")


class RecordStart(Callback):
    def on_train_begin(self, net, **kwargs):
        state = net.module_.state_dict()
        self.state_ = {name: values.clone() for name, values in state.items()}
        self.lrs_ = {
            p: group["lr"] for group in net.optimizer_.param_groups for p in group["params"]
        }


def save_backbone(name, directory):
    options = (TEXT_MODELS | IMAGE_MODELS)[name][0]
    torch.manual_seed(0)
    if name not in transformers.CONFIG_MAPPING:
        model = timm.create_model(name, **options)
        timm.models.save_for_hf(model, directory, model_args=options, safe_serialization=True)
        return directory
    config = transformers.AutoConfig.for_model(
        name, **options, **TEXT if name in TEXT_MODELS else {}
    )
    if name == "deit":
        transformers.DeiTForImageClassificationWithTeacher(config).save_pretrained(directory)
    else:
        transformers.AutoModel.from_config(config).save_pretrained(directory)
    if name in TEXT_MODELS:
        processor = transformers.AutoTokenizer.from_pretrained(SAMPLE_DIRECTORY / "tiny_bert")
    else:
        processor = transformers.BitImageProcessor(size={"shortest_edge": 36}, crop_size=32)
    processor.save_pretrained(directory)
    return directory


def fit_classifier(name, directory, **params):
    cls, X = (
        (ScheduledTransformerClassifier, TEXTS)
        if name in TEXT_MODELS
        else (ScheduledImageClassifier, IMAGES)
    )
    defaults = {"max_epochs": 2, "batch_size": 4, "lr": 0.003, "random_state": 0, "device": "cpu"}
    return cls(directory, **defaults | params).fit(X, LABELS), X


def assert_export_matches(clf, X, directory):
    clf.save_pretrained(directory)
    task = "text-classification" if X is TEXTS else "image-classification"
    rows = transformers.pipeline(task, str(directory), device="cpu")(X[:4], top_k=3)
    scores = [[each["score"] for each in sorted(row, key=lambda e: e["label"])] for row in rows]
    assert_allclose(scores, clf.predict_proba(X[:4]), atol=1e-4)


@pytest.mark.parametrize(("name", "adapter"), CASES)
def test_head_trains_frozen_part_is_constant_and_export_matches(name, adapter, tmp_path):
    params = {"peft_config": ADAPTERS[adapter]()} if adapter else {"freeze_layers": 1}
    source = save_backbone(name, tmp_path / "source")
    clf, X = fit_classifier(name, source, callbacks=[("start", RecordStart())], **params)
    module, start = clf.net_.module_, dict(clf.net_.callbacks_)["start"]
    changed = {k for k, v in module.state_dict().items() if not torch.equal(v, start.state_[k])}

    assert clf.config_.head_lr_multiplier != 1
    for layer in (TEXT_MODELS | IMAGE_MODELS)[name][1].split():
        lr = start.lrs_[module.get_parameter(f"{layer}.weight")]
        assert f"{layer}.weight" in changed
        assert lr == pytest.approx(clf.lr_ * clf.config_.head_lr_multiplier)
    frozen = {key for key, each in module.named_parameters() if not each.requires_grad}
    statistics = {key.removesuffix("weight") + "running_mean" for key in frozen}
    assert frozen and not changed & (frozen | statistics)
    assert changed - set(clf.config_.head_parameter_names)

    assert_same_predictions(pickle.loads(pickle.dumps(clf)), clf, X)
    assert_export_matches(clf, X, tmp_path / "export")


@pytest.mark.parametrize(
    ("adapter", "parameter"),
    [
        ("biases", "encoder.layer.0.output.dense.bias"),
        ("lora biases", "encoder.layer.0.attention.self.value.base_layer.bias"),
        ("tokens", "embeddings.word_embeddings.token_adapter.trainable_tokens_delta.default"),
        ("saved modules", "embeddings.LayerNorm.weight"),
    ],
)
def test_adapter_options_reach_the_lowest_layers_of_a_trained_model(adapter, parameter):
    source = SAMPLE_DIRECTORY.parent / "release_0_6" / "bert"
    assert fit_classifier("bert", source)[0].config_.freeze_layers == 1
    clf, _ = fit_classifier("bert", source, peft_config=ADAPTERS[adapter]())
    clf = pickle.loads(pickle.dumps(clf)).partial_fit(TEXTS, LABELS)
    assert clf.net_.module_.bert.get_parameter(parameter).requires_grad
    assert clf.net_.module_.classifier.weight.requires_grad


def save_adapter(adapter, base_directory, directory):
    """Return the logits of a model with a random adapter, which is saved in `directory`."""
    base = transformers.AutoModelForSequenceClassification.from_pretrained(
        base_directory, num_labels=3
    )
    model = peft.get_peft_model(base, ADAPTERS[adapter](task_type="SEQ_CLS")).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.3 * torch.randn_like(parameter) * parameter.requires_grad
        model.save_pretrained(directory)
        tokenizer = transformers.AutoTokenizer.from_pretrained(base_directory)
        return model(**tokenizer(TEXTS, padding=True, return_tensors="pt")).logits


@pytest.mark.parametrize("adapter", ["lora", "tokens", "ia3", "loha", "lokr", "oft"])
def test_adapter_directory_loads_with_its_head_and_is_replaced_by_an_export(adapter, tmp_path):
    base, directory = save_backbone("bert", tmp_path / "base"), tmp_path / "adapter"
    expected = save_adapter(adapter, base, directory).softmax(1)
    transformers.AutoConfig.from_pretrained(base, id2label=dict(enumerate("012"))).save_pretrained(
        directory
    )
    clf, _ = fit_classifier("bert", directory, lr_schedule=lambda progress: 0)
    assert_allclose(clf.predict_proba(TEXTS), expected, atol=1e-4)

    (directory / "config.json").unlink()
    clf, _ = fit_classifier("bert", directory)
    others = ["README.md", "adapter_notes.txt", "model-00001-of-00002"]
    for name in others:
        (directory / name).write_text("mine")
    assert_export_matches(clf, TEXTS, directory)
    assert [(directory / name).read_text() for name in others] == ["mine"] * 3


def test_unsupported_adapter_is_refused_by_name(tmp_path):
    with pytest.raises(ValueError, match="peft_config=VeraConfig"):
        fit_classifier("bert", save_backbone("bert", tmp_path), peft_config=peft.VeraConfig())
