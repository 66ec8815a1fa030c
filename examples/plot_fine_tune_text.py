"""
Fine-tuning on texts
====================

``ScheduledTransformerClassifier`` takes raw strings. This example needs ``pip install ".[text]"``,
and downloads a model of 90 MB.
"""

import itertools

import matplotlib.pyplot as plt
from sklearn.metrics import ConfusionMatrixDisplay

from leitnerskl import ScheduledTransformerClassifier

REQUESTS = {
    "cancel": ["cancel my {}", "I no longer want the {}", "stop the {}", "call off that {}"],
    "change": ["change my {}", "I need to modify the {}", "edit the {}", "amend that {}"],
    "status": ["where is my {}", "any news on the {}", "track the {}", "is that {} on its way"],
}
OBJECTS = ["order", "booking", "delivery", "payment", "transfer", "repair", "ticket", "parcel"]
OPENINGS = ["", "hello, ", "please, ", "sorry, ", "quick one: ", "good morning, ", "help, "]


def make_requests(templates):
    samples = [
        (opening + template.format(noun), label)
        for label, opening, noun in itertools.product(REQUESTS, OPENINGS, OBJECTS)
        for template in REQUESTS[label][templates]
    ]
    return map(list, zip(*samples, strict=True))


# %%
# The test set has a wording of each request that the training set lacks.

X, y = make_requests(slice(3))
X_test, y_test = make_requests(slice(3, 4))
classifier = ScheduledTransformerClassifier(random_state=0).fit(X, y)
print(f"accuracy {classifier.score(X_test, y_test):.2f} after {classifier.n_passes_:.1f} passes")

# %%
# After the first epoch, the schedule skips most of the texts that the model has learned.

_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
left.bar(classifier.history_[:, "epoch"], classifier.history_[:, "n_rows"])
left.set(xlabel="Epoch", ylabel="Texts trained on")
ConfusionMatrixDisplay.from_estimator(classifier, X_test, y_test, ax=right, colorbar=False)
plt.show()
