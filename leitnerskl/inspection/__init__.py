"""Reads fitted classifiers: comparison and plots."""
