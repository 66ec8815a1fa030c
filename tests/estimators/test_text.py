"""ScheduledTransformerClassifier, on small randomly initialized models."""

import io
import json
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import Callback, Checkpoint
from tokenizers.pre_tokenizers import ByteLevel

from leitnerskl import BaseSchedule, CurriculumSchedule, ScheduledTransformerClassifier

TOPICS = {"fruit": ["fig", "plum"], "pet": ["cat", "dog"], "tool": ["saw", "axe"]}
FILLERS = ["a", "the", "big", "old", "my"]
EDGE_CASE_TEXTS = ["", " ", "cat " * 5000, "猫が好きです", "🙂🙂", "cut \ud83d", "a\0b", "the dog"]
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}


def make_corpus(n_samples=96):
    rng = np.random.default_rng(0)
    labels = np.resize(list(TOPICS), n_samples)
    texts = [
        " ".join([*rng.choice(FILLERS, rng.integers(8)), rng.choice(TOPICS[label])])
        for label in labels
    ]
    return texts, labels


X, y = make_corpus()


def save_model(directory, model_type="bert", auto_class=transformers.AutoModel, **options):
    if model_type in ("gpt2", "roberta", "xlm-roberta"):
        special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "<|endoftext|>"]
        tokens = special + sorted(ByteLevel.alphabet())
        tokenizer_class = (
            transformers.GPT2Tokenizer if model_type == "gpt2" else transformers.RobertaTokenizer
        )
        tokenizer = tokenizer_class(vocab={token: i for i, token in enumerate(tokens)}, merges=[])
        options |= {"bos_token_id": 0, "eos_token_id": 5}
    else:
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "unseen", *FILLERS]
        tokens += [word for words in TOPICS.values() for word in words]
        tokenizer = transformers.BertTokenizer(vocab={token: i for i, token in enumerate(tokens)})
    if model_type != "gpt2":
        options["hidden_dim" if model_type == "distilbert" else "intermediate_size"] = 32
    config = transformers.AutoConfig.for_model(
        model_type, vocab_size=len(tokenizer), max_position_embeddings=64, **SIZES, **options
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        auto_class.from_config(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


def build_classifier(model, **params):
    defaults = {"max_epochs": 1, "random_state": 0, "device": "cpu"}
    return ScheduledTransformerClassifier(model, **{**defaults, **params})


def get_state_dict(clf):
    return clf.net_.module_.state_dict()


class BatchRecorder(Callback):
    def on_train_begin(self, net, **kwargs):
        self.masks_, self.lrs_ = [], []

    def on_batch_end(self, net, batch=None, **kwargs):
        self.masks_.append(batch[0]["attention_mask"])
        self.lrs_.append([group["lr"] for group in net.optimizer_.param_groups])


def fit_and_record(model, X=X, y=y, **params):
    clf = build_classifier(model, callbacks=[("recorder", BatchRecorder())], **params).fit(X, y)
    return clf, dict(clf.net_.callbacks_)["recorder"]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="module")
def fitted(bert):
    return build_classifier(bert, max_epochs=15, batch_size=8).fit(X, y)


@pytest.mark.statistical
def test_fit_learns_and_predictions_follow_input_order(fitted):
    assert fitted.score(X, y) > 0.9
    assert fitted.predict(X[::-1]).tolist() == fitted.predict(X)[::-1].tolist()


@pytest.mark.parametrize("model_type", ["bert", "distilbert", "roberta", "xlm-roberta", "gpt2"])
def test_padding_pickling_and_saving_preserve_predictions(model_type, tmp_path):
    texts = EDGE_CASE_TEXTS + X[:16]
    clf = build_classifier(save_model(tmp_path / "in", model_type), max_length=None).fit(
        texts, y[:24]
    )
    proba = clf.predict_proba(texts)
    unbatched = np.vstack([clf.predict_proba([text]) for text in texts])
    np.testing.assert_allclose(proba, unbatched, atol=1e-5)

    shutil.rmtree(tmp_path / "in")
    loaded = pickle.loads(pickle.dumps(clf))
    np.testing.assert_allclose(loaded.predict_proba(texts), proba, atol=1e-6)

    loaded.save_pretrained(tmp_path / "out")
    pipeline = transformers.pipeline("text-classification", str(tmp_path / "out"), device="cpu")
    texts = [*X[:5], "cat " * 5000]
    outputs = pipeline(texts, top_k=None, batch_size=4, truncation=True)
    scores = pd.DataFrame([{a["label"]: a["score"] for a in output} for output in outputs])
    np.testing.assert_allclose(scores[clf.classes_], clf.predict_proba(texts), atol=1e-5)


@pytest.mark.parametrize(
    ("labels", "is_kept"), [(["fruit", "pet", "tool"], True), ("abc", False), ("abcde", False)]
)
def test_pretrained_head_is_kept_only_for_same_labels(labels, is_kept, tmp_path):
    auto_class = transformers.AutoModelForSequenceClassification
    save_model(tmp_path, auto_class=auto_class, id2label=dict(enumerate(labels)))
    before = auto_class.from_pretrained(tmp_path).classifier.weight[:3]
    after = get_state_dict(build_classifier(tmp_path, lr=1e-9).fit(X, y))["classifier.weight"]
    assert after.shape == (3, 32)
    assert torch.allclose(before, after, atol=1e-5) == is_kept


@pytest.mark.parametrize(
    "container",
    [
        tuple,
        np.array,
        lambda texts: np.array(texts, dtype=object)[:, None],
        lambda texts: pd.Series(texts, index=range(len(texts), 0, -1)),
        lambda texts: pd.Series(texts, dtype="category"),
        lambda texts: pd.DataFrame({"text": texts}, dtype="string"),
    ],
)
def test_any_container_gives_same_model(bert, container):
    expected = build_classifier(bert).fit(X[:16], y[:16]).predict_proba(X)
    actual = build_classifier(bert).fit(container(X[:16]), y[:16]).predict_proba(container(X))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ("cat", "bare string"),
        (["cat", None], "row 1 is None"),
        (["cat", "dog", np.nan], "row 2 is nan"),
        (pd.Series(["cat", pd.NA], dtype="string"), "row 1 is <NA>"),
        ([b"cat"], "row 0 is b'cat'"),
        ([["cat"], ["a", "dog"]], "row 0"),
        (pd.DataFrame({"a": ["cat"], "b": ["dog"], "c": ["saw"]}), "one column"),
        ([], "no samples"),
        (iter(["cat"]), "list, array or column"),
        (sparse.eye(2), "vectorizer"),
    ],
)
def test_invalid_texts_are_rejected_and_model_is_unchanged(fitted, texts, message):
    before = fitted.predict_proba(X)
    for call in (fitted.predict, lambda texts: fitted.fit(texts, y)):
        with pytest.raises((ValueError, TypeError), match=message):
            call(texts)
    np.testing.assert_array_equal(fitted.predict_proba(X), before)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("model", None),
        ("max_length", 0),
        ("max_length", 2),
        ("freeze_layers", 3),
        ("freeze_layers", -1),
        ("freeze_embeddings", "yes"),
        ("mixed_precision", "fp16"),
        ("trust_remote_code", None),
    ],
)
def test_invalid_parameter_is_rejected_by_name(bert, name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        build_classifier(bert).set_params(**{name: value}).fit(X, y)


@pytest.mark.parametrize("labels", [[-100, 3, 7], [False, True]])
def test_labels_keep_original_values(bert, labels, tmp_path):
    clf = build_classifier(bert).fit(X, np.resize(labels, len(X)))
    assert clf.predict(X).dtype == np.array(labels).dtype
    clf.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    assert list(config["id2label"].values()) == list(map(str, labels))


def test_batches_have_little_padding_and_differ_between_epochs(bert):
    _, recorded = fit_and_record(bert, batch_size=8, max_epochs=2, data_schedule="none")
    assert sum(mask.sum() for mask in recorded.masks_) > 0.9 * sum(
        m.numel() for m in recorded.masks_
    )
    widths = [mask.shape[1] for mask in recorded.masks_]
    assert widths[:12] != widths[12:]
    assert widths[:12] not in (sorted(widths[:12]), sorted(widths[:12], reverse=True))


def test_texts_are_tokenized_once_and_truncated(bert, monkeypatch):
    counts, call = [], transformers.BertTokenizer.__call__

    def count_texts(self, texts, **options):
        counts.append(sum(text in X for text in texts))
        return call(self, texts, **options)

    monkeypatch.setattr(transformers.BertTokenizer, "__call__", count_texts)
    _, recorded = fit_and_record(bert, max_epochs=3, max_length=5, validation_fraction=0.2)
    assert sum(counts) == len(X)
    assert max(mask.shape[1] for mask in recorded.masks_) == 5


def test_predictions_keep_input_order_across_batches(fitted):
    proba = fitted.predict_proba(X * 12)
    np.testing.assert_allclose(proba, np.tile(fitted.predict_proba(X), (12, 1)), atol=1e-5)


def test_learning_rate_warms_up_decays_and_is_higher_for_head(bert):
    clf, recorded = fit_and_record(bert, max_epochs=3, batch_size=8)
    backbone, head = np.transpose(recorded.lrs_)
    assert backbone[0] < 0.5 * clf.lr_ < backbone.max() <= clf.lr_
    assert 0 < backbone[-1] < 0.05 * clf.lr_
    assert (head > backbone).all()


def test_learning_rate_decays_by_samples_under_shrinking_epochs(bert):
    class ShrinkingSchedule(BaseSchedule):
        def select(self, clock, rng):
            return np.arange(12 if clock.epochs_done else 96), None

    params = {"data_schedule": ShrinkingSchedule(), "max_epochs": 4, "batch_size": 4}
    by_samples = np.array(fit_and_record(bert, **params)[1].lrs_)[:, 0]
    by_epochs = np.array(fit_and_record(bert, lr_schedule="linear", **params)[1].lrs_)[:, 0]
    assert (np.diff(by_samples[6:]) < 0).all()
    assert by_samples[-1] > 0
    assert (by_samples[24:] < by_epochs[24:]).all()


@pytest.mark.parametrize("limits", [{"max_epochs": 2}, {"max_epochs": None, "max_passes": 1.5}])
def test_learning_rate_decays_linearly_for_known_sample_count(bert, limits):
    by_samples = fit_and_record(bert, data_schedule="none", **limits)[1].lrs_
    linear = fit_and_record(bert, data_schedule="none", lr_schedule="linear", **limits)[1].lrs_
    np.testing.assert_allclose(by_samples, linear)


@pytest.mark.parametrize("model_type", ["bert", "roberta", "gpt2"])
def test_skipping_unused_tokens_does_not_change_parameters(model_type, tmp_path):
    save_model(tmp_path, model_type, hidden_dropout_prob=0)  # Dropout masks depend on the shape.
    clf = build_classifier(tmp_path, max_epochs=3, weight_decay=0, optimizer="sgd", lr=0.01)
    optimized = clone(clf).fit(X, y)
    clf.set_params(callbacks=[BatchRecorder()]).fit(X, y)  # A custom callback disables skipping.
    assert optimized.config_.skip_unused_tokens and not clf.config_.skip_unused_tokens
    torch.testing.assert_close(get_state_dict(optimized), get_state_dict(clf), atol=1e-5, rtol=0)


def test_parameters_saved_during_fit_are_complete_and_restorable(bert, tmp_path):
    def is_first_epoch(net):
        return len(net.history) == 1

    checkpoint = Checkpoint(is_first_epoch, dirname=tmp_path, f_optimizer=None, load_best=True)
    clf = build_classifier(
        bert, max_epochs=3, callbacks=[checkpoint], lr_schedule=None, data_schedule=None
    )
    restored = get_state_dict(clf.fit(X, y))
    torch.testing.assert_close(torch.load(tmp_path / "params.pt"), restored)
    clf.set_params(max_epochs=1, callbacks=None)
    torch.testing.assert_close(get_state_dict(clf.fit(X, y)), restored)


@pytest.mark.parametrize(
    ("params", "frozen"),
    [
        ({}, ()),
        ({"freeze_embeddings": True}, ("embeddings",)),
        ({"freeze_layers": 1}, ("embeddings", "encoder.layer.0")),
    ],
)
def test_frozen_parameters_change_only_after_warm_start_unfreezes_them(bert, params, frozen):
    start = transformers.AutoModel.from_pretrained(bert).state_dict()
    names = [name for name in start if name.endswith("weight")]

    def get_unchanged_names(clf):
        return [
            name for name in names if torch.equal(start[name], get_state_dict(clf)[f"bert.{name}"])
        ]

    clf = build_classifier(bert, warm_start=True, **params).fit(X, y)
    assert get_unchanged_names(clf) == [name for name in names if name.startswith(frozen)]
    assert not get_unchanged_names(
        clf.set_params(freeze_embeddings=False, freeze_layers=0).fit(X, y)
    )


def test_zero_weight_samples_are_excluded(bert):
    weight = np.r_[np.zeros(10), np.ones(len(X))]
    padded = build_classifier(bert).fit(
        ["unseen " * 9] * 10 + X, np.r_[y[:10], y], sample_weight=weight
    )
    np.testing.assert_allclose(
        padded.predict_proba(X), build_classifier(bert).fit(X, y).predict_proba(X), atol=1e-5
    )


def test_partial_fit_resumes_after_pickling(bert):
    clf = build_classifier(bert).partial_fit(X[:2], y[:2], classes=list(TOPICS))
    loaded = pickle.loads(pickle.dumps(clf))
    torch.testing.assert_close(
        get_state_dict(loaded.partial_fit(X, y)), get_state_dict(clf.partial_fit(X, y))
    )


@pytest.mark.statistical
def test_sample_report_finds_wrong_label(bert):
    labels = y.copy()
    labels[4] = "tool"
    texts = pd.Series(X, index=[f"sample {i}" for i in range(len(X))])
    report = build_classifier(bert, max_epochs=20, batch_size=8).fit(texts, labels).sample_report()
    assert report.index.equals(texts.index)
    assert report["label_quality"].idxmin() == "sample 4"


def test_curriculum_uses_text_length_as_difficulty(bert):
    schedule = CurriculumSchedule(scorer="length")
    report = build_classifier(bert, data_schedule=schedule, max_epochs=3).fit(X, y).sample_report()
    assert report["difficulty"].tolist() == list(map(len, X))


def test_search_over_schedules_with_early_stopping(bert):
    grid = {"data_schedule": ["none", "leitner", "curriculum", "rbf", "infobatch"]}
    clf = build_classifier(bert, max_epochs=2, early_stopping=True)
    search = GridSearchCV(clf, grid, cv=2, scoring="neg_log_loss", error_score="raise").fit(X, y)
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()


def test_pickle_contains_no_framework_classes_or_training_texts(bert):
    class RestrictedUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            assert module.split(".")[0] not in ("torch", "transformers", "tokenizers", "skorch")
            return super().find_class(module, name)

    clf = build_classifier(bert).fit(["a private remark", *X[1:]], y)
    content = pickle.dumps(clf)
    assert b"private remark" not in content
    assert len(content) < 1.5 * sum(values.nbytes for values in get_state_dict(clf).values())
    np.testing.assert_array_equal(
        RestrictedUnpickler(io.BytesIO(content)).load().predict(X), clf.predict(X)
    )


def test_fit_is_silent_and_preserves_global_state(bert, capfd):
    def get_global_state():
        logging = transformers.logging
        generator = torch.get_rng_state().tolist()
        return logging.get_verbosity(), logging.is_progress_bar_enabled(), generator

    before = get_global_state()
    pickle.loads(pickle.dumps(build_classifier(bert).fit(X, y)))
    assert get_global_state() == before
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
def test_pickle_loads_offline_in_new_process(fitted, tmp_path):
    script = """
import pickle, sys
import leitnerskl
assert "transformers" not in sys.modules
print(*pickle.load(sys.stdin.buffer).predict(sys.argv[1:]))
leitnerskl.ScheduledTransformerClassifier("some/model").fit(["a", "b"], [0, 1])
"""
    env = {**os.environ, "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-c", script, *X[:6]]
    result = subprocess.run(command, input=pickle.dumps(fitted), env=env, capture_output=True)
    assert result.stdout.decode().split() == fitted.predict(X[:6]).tolist()
    assert b"model='some/model' cannot be loaded" in result.stderr
    assert b"network" in result.stderr


def test_incomplete_model_directory_is_rejected(bert, tmp_path):
    for directory in (tmp_path / "no" / "such", tmp_path):
        with pytest.raises(OSError, match="cannot be loaded"):
            build_classifier(directory).fit(X, y)
    for name in ("config.json", "model.safetensors"):
        shutil.copy(bert / name, tmp_path)
    with pytest.raises(OSError, match="tokenizer"):
        build_classifier(tmp_path).fit(X, y)


def copy_with_config(directory, output_directory, **changes):
    shutil.copytree(directory, output_directory)
    config = json.loads((output_directory / "config.json").read_text())
    (output_directory / "config.json").write_text(json.dumps(config | changes))
    return output_directory


def test_missing_backbone_parameters_warn(bert, tmp_path):
    with pytest.warns(UserWarning, match="randomly initialized"):
        build_classifier(copy_with_config(bert, tmp_path / "deeper", num_hidden_layers=3)).fit(X, y)


def test_custom_model_code_requires_trust_remote_code(bert, tmp_path):
    auto_map = {"AutoConfig": "custom.Config"}
    directory = copy_with_config(bert, tmp_path / "custom", model_type="custom", auto_map=auto_map)
    (directory / "custom.py").write_text("raise SystemExit('The code ran.')")
    with pytest.raises(ValueError, match="trust_remote_code"):
        build_classifier(directory).fit(X, y)


def test_save_pretrained_requires_fit_and_directory(bert, fitted, tmp_path):
    with pytest.raises(NotFittedError):
        build_classifier(bert).save_pretrained(tmp_path)
    (tmp_path / "file").write_text("user data")
    with pytest.raises(FileExistsError):
        fitted.save_pretrained(tmp_path / "file")


NEEDS_GPU = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def test_mixed_precision_trains_in_bfloat16_and_predicts_in_float32(bert, device):
    recorded = []

    def record_dtype(layer, inputs, output):
        if isinstance(layer, torch.nn.Linear):
            recorded.append((output.requires_grad, output.dtype))

    with torch.nn.modules.module.register_module_forward_hook(record_dtype):
        clf = build_classifier(bert, mixed_precision=True, device=device).fit(X[:32], y[:32])
        proba = clf.predict_proba(X)
    assert set(recorded) == {(True, torch.bfloat16), (False, torch.float32)}
    np.testing.assert_allclose(pickle.loads(pickle.dumps(clf)).predict_proba(X), proba, atol=1e-5)
