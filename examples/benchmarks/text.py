"""Fine-tuning on texts, against the Hugging Face Trainer, SetFit and frozen embeddings."""

import tempfile
import time
from functools import partial

import numpy as np
import pandas as pd
import torch
import transformers
from benchmark_data import load_dataset
from fine_tuning import (
    BASELINE_EPOCHS,
    BATCH_SIZE,
    WARMUP_FRACTION,
    measure_fit,
    parse_arguments,
    print_summary,
    run_baseline,
    run_cached,
    run_classifier,
)
from sklearn.linear_model import LogisticRegressionCV
lazy import datasets
lazy import setfit
lazy from sentence_transformers import SentenceTransformer

from leitnerskl import ScheduledTransformerClassifier

MINILM, DISTILBERT = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilbert-base-uncased"
LEARNING_RATES = {MINILM: (5e-5, 1e-4, 2e-4), DISTILBERT: (4e-5, 1e-4)}
HEAD_LR_MULTIPLIER, MAX_LENGTH = 50, 256
N_CLASSES, SAMPLES_PER_CLASS, N_PREDICTIONS = 24, 16, 3000
# SetFit's default of all pairs would take hours. These are its paper's iterations, with a limit.
SETFIT_ITERATIONS, SETFIT_MAX_STEPS = 20, 250
# The data set, the model and the training samples; None is `SAMPLES_PER_CLASS` of each class.
CASES = {
    **{name: (name, MINILM, 3000) for name in ("banking77", "trec", "sst2")},
    "trec-distilbert": ("trec", DISTILBERT, 1000),
    **{f"{name}-16": (name, MINILM, None) for name in ("banking77", "trec", "sst2")},
}
METHODS = ["baseline", "classifier", "none", "frozen", "setfit", "predict"]


def load_subset(data_directory, name, n_samples, seed=0):
    """Return a training and a test set of at most `N_CLASSES` randomly drawn classes."""
    X, y, X_test, y_test = load_dataset(data_directory, name)
    classes = np.random.default_rng(0).permutation(np.unique(y))[:N_CLASSES]
    indices = np.random.default_rng(seed).permutation(np.flatnonzero(np.isin(y, classes)))
    if n_samples is None:
        indices = pd.Series(indices).groupby(y[indices]).head(SAMPLES_PER_CLASS).to_numpy()
    indices, is_test = indices[:n_samples], np.isin(y_test, classes)
    return X[indices].tolist(), y[indices], X_test[is_test].tolist(), y_test[is_test]


def measure_trainer(
    model_name,
    split,
    device,
    seed,
    lr,
    batch_size=BATCH_SIZE,
    *,
    n_epochs=BASELINE_EPOCHS,
    n_frozen_layers=0,
    build_trainer=None,
):
    """Train with batches grouped by length, and a higher learning rate for the head."""
    X, y, X_test, y_test = split
    started = time.perf_counter()
    transformers.set_seed(seed)
    classes, labels = np.unique(y, return_inverse=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_name, model_max_length=MAX_LENGTH)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        model_name, num_labels=len(classes), dtype=torch.float32
    ).to(device)
    if n_frozen_layers:
        model.base_model.embeddings.requires_grad_(False)
        model.base_model.encoder.layer[:n_frozen_layers].requires_grad_(False)

    def encode_records(texts, labels):
        encoded = {**tokenizer(texts, truncation=True), "labels": labels.tolist()}
        return pd.DataFrame(encoded).to_dict("records")

    head = list(model.classifier.parameters())
    groups = [
        {"params": [p for n, p in model.named_parameters() if not n.startswith("classifier")]},
        {"params": head, "lr": HEAD_LR_MULTIPLIER * lr},
    ]
    with tempfile.TemporaryDirectory() as output_directory:
        arguments = transformers.TrainingArguments(
            output_directory,
            num_train_epochs=n_epochs,
            per_device_train_batch_size=batch_size,
            per_device_eval_batch_size=BATCH_SIZE,
            warmup_steps=WARMUP_FRACTION,
            train_sampling_strategy="group_by_length",
            save_strategy="no",
            logging_strategy="no",
            disable_tqdm=True,
            use_cpu=device == "cpu",
            bf16=device != "cpu",
            seed=seed,
        )
        trainer = (build_trainer or transformers.Trainer)(
            model,
            arguments,
            train_dataset=encode_records(X, labels),
            processing_class=tokenizer,
            optimizers=(torch.optim.AdamW(groups, lr, weight_decay=0.01, fused=True), None),
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
        seconds = time.perf_counter() - started
        output = trainer.predict(encode_records(X_test, np.searchsorted(classes, y_test)))
    accuracy = 100 * np.mean(output.predictions.argmax(1) == output.label_ids)
    passes = getattr(trainer, "n_passes_", n_epochs)
    return {"seconds": seconds, "passes": passes, "accuracy": accuracy}


class FrozenEmbeddings:
    """Sentence embeddings, and a logistic regression whose penalty is cross-validated."""

    def __init__(self, model_name, device):
        self.model_name, self.device = model_name, device

    def fit(self, X, y):
        self.encoder = SentenceTransformer(self.model_name, device=self.device)
        options = {"l1_ratios": (0,), "scoring": "accuracy"}
        self.head = LogisticRegressionCV(alphas=[10, 1, 0.1, 0.01], cv=3, max_iter=1000, **options)
        self.head.fit(self.encoder.encode(X), y)

    def predict(self, X):
        return self.head.predict(self.encoder.encode(X))


class SetFit(FrozenEmbeddings):
    def fit(self, X, y):
        self.classes, labels = np.unique(y, return_inverse=True)
        self.model = setfit.SetFitModel.from_pretrained(self.model_name, device=self.device)
        with tempfile.TemporaryDirectory() as output_directory:
            arguments = setfit.TrainingArguments(
                output_directory,
                num_iterations=SETFIT_ITERATIONS,
                max_steps=min(SETFIT_MAX_STEPS, 2 * SETFIT_ITERATIONS * len(y) // 16),
                save_strategy="no",
                report_to="none",
                show_progress_bar=False,
                seed=0,
            )
            dataset = datasets.Dataset.from_dict({"text": X, "label": labels})
            setfit.Trainer(self.model, arguments, train_dataset=dataset).train()

    def predict(self, X):
        return self.classes[self.model.predict(X, as_numpy=True)]


def measure_prediction(model_name, split, device):
    """Time `predict` and a transformers pipeline on the same texts and parameters."""
    texts, y = split[0][:N_PREDICTIONS], split[1]
    clf = ScheduledTransformerClassifier(model_name, max_epochs=1, device=device, random_state=0)
    clf.fit(texts[:64], y[:64])
    with tempfile.TemporaryDirectory() as directory:
        clf.save_pretrained(directory)
        pipeline = transformers.pipeline("text-classification", directory, device=device)
        pipeline(texts[:64])  # Its first call reads the parameters from disk.
        started = time.perf_counter()
        pipeline_labels = [each["label"] for each in pipeline(texts, batch_size=BATCH_SIZE)]
        pipeline_seconds = time.perf_counter() - started
    labels = clf.predict(texts)
    return {
        "seconds": time.perf_counter() - started - pipeline_seconds,
        "pipeline_seconds": pipeline_seconds,
        "agreement": 100 * np.mean(labels.astype(str) == pipeline_labels),
    }


def run_case(args, case):
    name, model_name, n_samples = CASES[case]
    split, records = load_subset(args.data, name, n_samples), []
    build_classifier = partial(ScheduledTransformerClassifier, model_name)
    # Warm-up: excludes the download and the import of the model's code from the timings.
    build_classifier(max_epochs=1, device=args.device).fit(["yes", "no"], [1, 0])
    if "baseline" in args.methods and n_samples:
        measure = partial(measure_trainer, model_name, split, args.device)
        records += run_baseline(args, case, measure, LEARNING_RATES[model_name])
    if "classifier" in args.methods or "none" in args.methods:
        records += run_classifier(args, case, build_classifier, split)
    if model_name != MINILM:
        return records
    for method, cls in (("frozen", FrozenEmbeddings), ("setfit", SetFit)):
        if method in args.methods:
            measure = partial(measure_fit, cls(model_name, args.device), split)
            records.append(run_cached(args, measure, case=case, method=method, seed=0))
    if "predict" in args.methods and n_samples:
        measure = partial(measure_prediction, model_name, split, args.device)
        records.append(run_cached(args, measure, case=case, method="predict", seed=0))
    return records


if __name__ == "__main__":
    args = parse_arguments(__doc__, CASES, METHODS)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print_summary([record for case in args.cases for record in run_case(args, case)])
