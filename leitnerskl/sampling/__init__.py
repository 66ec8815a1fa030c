"""The batch sampler that applies a data schedule in any training loop. It imports no skorch."""
