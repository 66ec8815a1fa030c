"""The scikit-learn classes and their parameters."""
