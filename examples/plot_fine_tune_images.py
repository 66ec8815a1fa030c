"""
Fine-tuning on images
=====================

``ScheduledImageClassifier`` takes paths, PIL images or arrays. This example needs
``pip install ".[image]"``, and downloads a model of 47 MB.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

from leitnerskl import ScheduledImageClassifier

digits = load_digits()
images, labels = np.uint8(digits.images * 255 / 16), digits.target
X, y, X_test, y_test = images[:600], labels[:600], images[-300:], labels[-300:]

classifier = ScheduledImageClassifier("timm/resnet18.a1_in1k", image_size=48, random_state=0)
classifier.fit(X, y)
print(f"accuracy {classifier.score(X_test, y_test):.2f} after {classifier.n_passes_:.1f} passes")

# %%
# The report ranks the training images by the model's confidence in their labels.

ranking = classifier.sample_report().sort_values("confidence").index
_, axes = plt.subplots(2, 8, figsize=(9, 3), layout="constrained")
for row, name, indices in zip(
    axes, ["hardest", "easiest"], [ranking[:8], ranking[-8:]], strict=True
):
    row[0].set_ylabel(name)
    for ax, index in zip(row, indices, strict=True):
        ax.imshow(X[index], cmap="gray_r")
        ax.set(title=y[index], xticks=[], yticks=[])
plt.show()
