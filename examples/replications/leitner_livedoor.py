"""Karakuri's replication on the livedoor news corpus: five boxes and a pretrained model."""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import transformers
from replication_utils import (
    PATIENCE,
    EvaluationCallback,
    HistoryCache,
    build_parser,
    count_iterations_since_best,
    generate_comparisons,
    load_livedoor,
    parse_arguments,
    plot_curves,
    print_table,
)
from skorch.callbacks import EarlyStopping

from leitnerskl import LeitnerSchedule, ScheduledTransformerClassifier

N_BOXES = 5
SCHEDULES = {
    "baseline": "none",
    "classic": LeitnerSchedule.classic(N_BOXES, first_epoch=0),
    "default": "leitner",
}
SETTINGS = (
    "model",
    "articles",
    "max_length",
    "batch_size",
    "samples",
    "max_epochs",
    "mixed_precision",
)


class CycleEarlyStopping(EarlyStopping):
    """Stops once `eval_loss` has not improved for both PATIENCE cycles and `iterations` steps."""

    def __init__(self, iterations):
        super().__init__("eval_loss", patience=1, threshold=0)
        self.iterations = iterations

    def on_epoch_end(self, net, **kwargs):
        since_best = net.history[int(np.argmin(net.history[:, "eval_loss"])) + 1 :]
        cycles, steps = (
            sum(record[key] for record in since_best) for key in ("ends_cycle", "n_steps")
        )
        # With patience=1, the base class stops at its first call without an improvement.
        if not since_best or (cycles >= PATIENCE and steps >= self.iterations):
            super().on_epoch_end(net, **kwargs)


def should_test_epoch(history):
    """Skip late epochs within a cycle, which cost less than scoring the test set."""
    return len(history) <= 8 or history[-1, "ends_cycle"]


def fit_classifier(corpus, configuration, patience, seed, samples, articles, model, **params):
    titles, bodies, y = corpus
    X = titles + "\n" + bodies if articles else titles
    parts = np.split(np.random.default_rng(seed).permutation(len(y)), np.cumsum(samples))
    training, validation, test = ((X[part], y[part]) for part in parts[:3])
    evaluation = EvaluationCallback(validation, test)
    if configuration == "classic":
        evaluation.set_params(should_test=should_test_epoch)
    # A head that has the labels already is kept as it is, which is the published architecture.
    transformers.set_seed(seed)
    labels = dict(enumerate(map(str, np.unique(training[1]))))
    return ScheduledTransformerClassifier(
        transformers.AutoModelForSequenceClassification.from_pretrained(model, id2label=labels),
        freeze_layers=0,
        data_schedule=SCHEDULES[configuration],
        optimizer="adam",
        lr_schedule="constant",
        callbacks=[evaluation, CycleEarlyStopping(patience)],
        random_state=seed,
        **params,
    ).fit(*training)


def run_seed(get_curve, with_default):
    """Run the classic rule first: its iterations since the best epoch are the others' patience."""
    classic = get_curve(configuration="classic", patience=0)
    get_curve = partial(get_curve, patience=count_iterations_since_best(classic))
    curves = {"baseline": get_curve(configuration="baseline"), "classic": classic}
    return curves | ({"default": get_curve(configuration="default")} if with_default else {})


def make_synthetic_corpus(model_directory, n_samples):
    """Save a tiny untrained BERT in `model_directory`; return texts labeled by first token."""
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abc"]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    transformers.BertTokenizer(vocabulary).save_pretrained(model_directory)
    config = transformers.BertConfig(
        vocab_size=len(tokens), hidden_size=12, intermediate_size=12, num_hidden_layers=1
    )
    transformers.set_seed(0)
    transformers.BertModel(config).save_pretrained(model_directory)
    words = np.random.default_rng(0).choice(list("abc"), (n_samples, 3))
    texts = np.array([" ".join(row) for row in words], dtype=object)
    return texts, texts, (words[:, 0] == "a").astype(int)


def main():
    parser = build_parser(__doc__, seeds=3)
    parser.add_argument(
        "--model", default="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    )
    parser.add_argument("--articles", action="store_true", help="append the bodies to the titles")
    parser.add_argument("--max-length", type=int, default=20)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument(
        "--samples", type=int, nargs=3, default=[400, 100, 400], metavar=("TRAIN", "VALID", "TEST")
    )
    parser.add_argument("--max-epochs", type=int, default=200)
    parser.add_argument("--mixed-precision", action="store_true")
    parser.add_argument("--with-default", action="store_true", help="add the default schedule")
    args = parse_arguments(parser, samples=[64, 20, 20], max_epochs=10, with_default=True)

    if args.quick:
        args.model = args.output_directory / "tiny-model"
    corpus = (
        make_synthetic_corpus(args.model, sum(args.samples))
        if args.quick
        else load_livedoor(args.data)
    )
    if sum(args.samples) > len(corpus[0]):
        parser.error(f"--samples requests {sum(args.samples)} of {len(corpus[0])} articles")
    settings = {name: getattr(args, name) for name in SETTINGS}
    cache = HistoryCache(args.output_directory / "leitner_livedoor.jsonl")
    get_curve = partial(cache.get_curve, partial(fit_classifier, corpus), **settings)
    results = [
        run_seed(partial(get_curve, seed=seed), args.with_default) for seed in range(args.seeds)
    ]

    records = [record for curves in results for record in generate_comparisons(curves)]
    print_table(records, ["stopping rule", "configuration"])
    figure, axes = plt.subplots(1, 2, figsize=(10, 3.4), layout="constrained")
    plot_curves(axes, results[0], "livedoor, seed 0")
    figure.savefig(args.output_directory / "leitner_livedoor.png", dpi=90)


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    main()
