"""Generating tokens from any step function."""

from funcnet.decoding.sampling import next_token_probabilities, sample

__all__ = ["next_token_probabilities", "sample"]
