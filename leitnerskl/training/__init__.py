"""The skorch net inside the estimators: its step, loaders and devices."""
