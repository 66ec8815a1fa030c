"""The text classifier's head, sentence pairs, loaded models and adapters."""

import json
import pickle

import numpy as np
import pandas as pd
import peft
import pytest
import torch
import transformers
from helpers import EpochEndCallback, assert_same_predictions
from numpy.testing import assert_allclose
from released_objects import CrashCallback, SimulatedCrash
from sklearn.model_selection import GridSearchCV

from tests.estimators.test_text import X, build_classifier, get_state_dict, save_model, y

PAIRS = pd.DataFrame({"premise": X, "hypothesis": X[::-1]})
LORA = peft.LoraConfig(task_type="SEQ_CLS", r=4, target_modules=["query", "value", "dense"])


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("bert"))


def predict_with_pipeline(clf, directory, inputs):
    clf.save_pretrained(directory)
    pipeline = transformers.pipeline("text-classification", str(directory), device="cpu")
    outputs = pipeline(inputs, top_k=None, batch_size=4)
    return pd.DataFrame([{a["label"]: a["score"] for a in each} for each in outputs])[clf.classes_]


@pytest.mark.parametrize("model_type", ["bert", "distilbert", "roberta"])
def test_new_head_reads_the_mean_of_the_tokens(model_type, tmp_path):
    clf = build_classifier(save_model(tmp_path, model_type), lr=0.01).fit(X, y)
    inputs = clf.tokenizer_(X[:8], padding=True, return_tensors="pt")
    *_, states, pooled = clf.net_.module_(**inputs, output_hidden_states=True).hidden_states
    mask = inputs["attention_mask"][..., None]
    expected = torch.layer_norm((states * mask).sum(1) / mask.sum(1), [32])
    assert_allclose(pooled[:, 0].detach(), expected.detach(), atol=0.15)


def test_first_token_embedder_keeps_its_pooling(tmp_path):
    (save_model(tmp_path) / "1_Pooling").mkdir()
    (tmp_path / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_cls_token": True}))
    assert build_classifier(tmp_path).fit(X, y).net_.module_.config.num_hidden_layers == 2


@pytest.mark.parametrize("labels", [y, np.arange(len(y)) % 2])
def test_saved_model_is_fine_tuned_with_its_one_pooling_layer(bert, labels, tmp_path):
    first = build_classifier(bert).fit(X, y)
    first.save_pretrained(tmp_path)
    second = build_classifier(tmp_path, lr=0.01).fit(X, labels)
    assert get_state_dict(first).keys() == get_state_dict(second).keys()
    name = "bert.encoder.layer.2.attention.self.value.weight"
    assert torch.equal(get_state_dict(first)[name], get_state_dict(second)[name])


def test_custom_callback_changes_no_prediction(bert):
    plain = build_classifier(bert, callbacks=[EpochEndCallback(id)], weight_decay=0).fit(X, y)
    expected = build_classifier(bert, weight_decay=0).fit(X, y).predict_proba(X)
    assert_allclose(plain.predict_proba(X), expected, atol=1e-4)


@pytest.mark.parametrize("schedule", ["leitner", "curriculum"])
def test_pairs_are_tokenized_as_a_pipeline_does(bert, schedule, tmp_path):
    clf = build_classifier(bert, data_schedule=schedule).fit(PAIRS, y)
    inputs = [{"text": a, "text_pair": b} for a, b in PAIRS.to_numpy()[:8]]
    proba = clf.predict_proba(PAIRS[:8])
    assert_allclose(predict_with_pipeline(clf, tmp_path, inputs), proba, atol=1e-5)
    from_tuples = build_classifier(bert, data_schedule=schedule).fit(
        list(zip(X, X[::-1], strict=True)), y
    )
    assert_allclose(from_tuples.predict_proba(PAIRS.to_numpy()[:8]), proba)


@pytest.mark.parametrize(
    ("texts", "message"),
    [(X, "two columns"), (PAIRS.iloc[:, ::-1], "same order"), (PAIRS.shift(-1), "row 95")],
)
def test_invalid_pairs_are_rejected(bert, texts, message):
    with pytest.raises(ValueError, match=message):
        build_classifier(bert).fit(PAIRS, y).predict(texts)


@pytest.mark.parametrize("auto_class", ["AutoModel", "AutoModelForSequenceClassification"])
def test_loaded_model_and_tokenizer_are_copied(bert, auto_class):
    model = getattr(transformers, auto_class).from_pretrained(bert)
    tokenizer = transformers.AutoTokenizer.from_pretrained(bert)
    model.get_input_embeddings().requires_grad_(False)
    before = {name: values.clone() for name, values in model.state_dict().items()}
    clf = build_classifier(model, tokenizer=tokenizer, max_epochs=15, batch_size=8, max_length=20)
    search = GridSearchCV(clf, {"lr": [0.003]}, cv=2).fit(X, y)
    assert search.best_score_ > 0.8 and tokenizer.model_max_length > 20
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    module = search.best_estimator_.net_.module_
    assert torch.equal(module.get_input_embeddings().weight, model.get_input_embeddings().weight)
    assert module.config.num_hidden_layers == 3


def test_model_without_a_source_needs_a_tokenizer(bert):
    model = transformers.BertModel(
        transformers.BertConfig(**{**transformers.AutoConfig.from_pretrained(bert).to_diff_dict()})
    )
    with pytest.raises(ValueError, match="Pass tokenizer"):
        build_classifier(model).fit(X, y)
    assert build_classifier(model, tokenizer=bert).fit(X, y).n_iter_ == 1


def test_lora_trains_only_adapters_and_head_and_is_merged_on_export(bert, tmp_path):
    clf = build_classifier(bert, peft_config=LORA, max_epochs=15, batch_size=8).fit(X, y)
    assert clf.score(X, y) > 0.9 and LORA.task_type == "SEQ_CLS"
    state, original = get_state_dict(clf), transformers.AutoModel.from_pretrained(bert).state_dict()
    name = "encoder.layer.0.attention.self.query"
    assert torch.equal(state[f"bert.{name}.base_layer.weight"], original[f"{name}.weight"])
    assert state[f"bert.{name}.lora_B.default.weight"].any()
    assert_same_predictions(pickle.loads(pickle.dumps(clf)), clf, X)
    assert_allclose(
        predict_with_pipeline(clf, tmp_path, X[:8]), clf.predict_proba(X[:8]), atol=1e-4
    )
    assert not (tmp_path / "adapter_config.json").exists()


def test_lora_resumes_from_a_checkpoint(bert, tmp_path, monkeypatch):
    params = {"peft_config": LORA, "max_epochs": 3, "callbacks": [CrashCallback()]}
    clf = build_classifier(bert, checkpoint_dir=tmp_path, **params)
    with monkeypatch.context() as patch:
        patch.setenv("CRASH_IN_EPOCH", "2")
        with pytest.raises(SimulatedCrash):
            clf.fit(X, y)
    assert_same_predictions(clf.fit(X, y), build_classifier(bert, **params).fit(X, y), X)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("is_loaded", [False, True])
def test_adapter_is_applied_to_its_base_model(bert, is_loaded, tmp_path):
    base = transformers.AutoModelForSequenceClassification.from_pretrained(bert, num_labels=3)
    name, config = (
        "bert.encoder.layer.0.attention.self.query",
        peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False),
    )
    adapted = peft.get_peft_model(base, config)
    adapted.save_pretrained(tmp_path)
    layer = base.get_submodule(name)
    expected = layer.base_layer.weight + layer.get_delta_weight("default")
    clf = build_classifier(adapted if is_loaded else tmp_path, lr=1e-9).fit(X, y)
    torch.testing.assert_close(get_state_dict(clf)[f"{name}.weight"], expected)


@pytest.mark.parametrize("config", ["lora", peft.PromptTuningConfig(num_virtual_tokens=2)])
def test_unsupported_peft_config_is_named(bert, config):
    with pytest.raises(TypeError, match="peft_config"):
        build_classifier(bert, peft_config=config).fit(X, y)


def test_gradient_accumulation_equals_a_larger_batch(bert):
    weight = np.linspace(1, 3, len(y))
    whole = build_classifier(bert, batch_size=24).fit(X, y, weight)
    parts = build_classifier(bert, batch_size=6, gradient_accumulation_steps=4).fit(X, y, weight)
    assert_allclose(parts.predict_proba(X), whole.predict_proba(X), atol=1e-4)
    assert parts.history_[0, "train_loss"] == pytest.approx(
        whole.history_[0, "train_loss"], rel=1e-4
    )
