"""The sampler in the training loops of other libraries: skorch and transformers."""
