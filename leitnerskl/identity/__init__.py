"""Digests of data, parameters and code, which identify a fit."""
