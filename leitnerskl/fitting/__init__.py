"""One call of fit: its data, defaults, job, continuation and checkpoint."""
