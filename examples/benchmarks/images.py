"""Fine-tuning on images, against a plain torch loop with the same backbone and resolution."""

import tempfile
import time
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from benchmark_data import load_dataset
from fine_tuning import (
    BASELINE_EPOCHS,
    BATCH_SIZE,
    WARMUP_FRACTION,
    parse_arguments,
    print_summary,
    run_baseline,
    run_classifier,
)
from PIL import Image
from torchvision.transforms import v2

from leitnerskl import ScheduledImageClassifier

RESNET, DINO = "timm/resnet18.a1_in1k", "facebook/dinov2-small"
LEARNING_RATES = {RESNET: (1.5e-3, 4e-3), DINO: (1e-5, 4e-5)}
HEAD_LR, N_FASHION_TEST_SAMPLES = 3e-3, 2000
# Frozen features suffice to tell these apart.
DISTINCT_FLOWERS = "daisy", "sunflowers", "tulips"
# The data set, the model, the image size and the training samples.
CASES = {
    "flowers-resnet": ("flowers", RESNET, 96, 1000),
    "fashion-resnet": ("fashion", RESNET, 48, 2000),
    "flowers-dino": ("flowers", DINO, 70, 1000),
    "three-flowers-dino": ("three-flowers", DINO, 112, 300),
}


def load_subset(data_directory, name, n_samples, flower_directory):
    """Return paths of JPEG files for flowers, and otherwise uint8 arrays."""
    if name.endswith("flowers"):
        with zipfile.ZipFile(data_directory / "flowers" / "images.zip") as archive:
            archive.extractall(flower_directory)
        paths = (sorted(Path(flower_directory, part).glob("*/*.jpg")) for part in ("train", "test"))
        if name == "three-flowers":
            paths = ([p for p in each if p.parent.name in DISTINCT_FLOWERS] for each in paths)
        X, X_test = (np.array(each, dtype=object) for each in paths)
        y, y_test = (np.array([path.parent.name for path in each]) for each in (X, X_test))
    else:
        X, y, X_test, y_test = load_dataset(data_directory, name)
        X_test, y_test = X_test[:N_FASHION_TEST_SAMPLES], y_test[:N_FASHION_TEST_SAMPLES]
        X, X_test = (np.rint(255 * a).astype(np.uint8).reshape(-1, 28, 28) for a in (X, X_test))
    indices = np.random.default_rng(0).permutation(len(y))[:n_samples]
    return X[indices], y[indices], X_test, y_test


def measure_plain_loop(model_name, size, split, device, seed, lr):
    """Train all layers with AdamW, a linear decay and random crops."""
    X, y, X_test, y_test = split
    started = time.perf_counter()
    transformers.set_seed(seed)
    classes, labels = np.unique(y, return_inverse=True)
    model = transformers.AutoModelForImageClassification.from_pretrained(
        model_name, num_labels=len(classes), ignore_mismatched_sizes=True
    ).to(device)
    normalize = v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))

    def compute_logits(items, resize):
        images = (
            Image.open(each) if isinstance(each, Path) else Image.fromarray(each) for each in items
        )
        pixels = torch.stack(
            [v2.functional.pil_to_tensor(resize(i.convert("RGB"))) for i in images]
        )
        return model(normalize(pixels.to(device) / 255)).logits

    *backbone, weight, bias = model.parameters()
    groups = [{"params": backbone}, {"params": [weight, bias], "lr": max(lr, HEAD_LR)}]
    optimizer = torch.optim.AdamW(groups, lr, weight_decay=0.01, fused=True)
    n_batches = -(-len(y) // BATCH_SIZE)
    n_steps = BASELINE_EPOCHS * n_batches
    scheduler = transformers.get_linear_schedule_with_warmup(
        optimizer, round(WARMUP_FRACTION * n_steps), n_steps
    )
    bicubic = v2.InterpolationMode.BICUBIC
    random_crop = v2.RandomResizedCrop(size, (0.7, 0.9), (0.9, 1.1), interpolation=bicubic)
    model.train()
    for _ in range(BASELINE_EPOCHS):
        for indices in np.array_split(np.random.permutation(len(y)), n_batches):
            target = torch.tensor(labels[indices], device=device)
            loss = torch.nn.functional.cross_entropy(
                compute_logits(X[indices], random_crop), target
            )
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
    loss.item()  # Waits for the device.
    seconds = time.perf_counter() - started

    model.eval()
    center_crop = v2.Compose([v2.Resize(round(size / 0.9), bicubic), v2.CenterCrop(size)])
    with torch.no_grad():
        logits = torch.cat(
            [compute_logits(part, center_crop) for part in np.array_split(X_test, 20)]
        )
    accuracy = 100 * np.mean(classes[logits.argmax(1).cpu()] == y_test)
    return {"seconds": seconds, "passes": BASELINE_EPOCHS, "accuracy": accuracy}


def run_case(args, case, flower_directory):
    name, model_name, size, n_samples = CASES[case]
    split, records = load_subset(args.data, name, n_samples, flower_directory), []
    # Warm-up: excludes the download and the import of the model's code from the timings.
    transformers.AutoModelForImageClassification.from_pretrained(model_name)
    if "baseline" in args.methods:
        measure = partial(measure_plain_loop, model_name, size, split, args.device)
        records += run_baseline(args, case, measure, LEARNING_RATES[model_name])
    if "classifier" in args.methods or "none" in args.methods:
        build_classifier = partial(ScheduledImageClassifier, model_name, image_size=size)
        build_classifier(max_epochs=1, device=args.device).fit(split[0][:8], split[1][:8])
        records += run_classifier(args, case, build_classifier, split)
    return records


if __name__ == "__main__":
    args = parse_arguments(__doc__, CASES, ["baseline", "classifier", "none"])
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as directory:
        print_summary([each for case in args.cases for each in run_case(args, case, directory)])
