"""Generating tokens from any step function."""

from funcnet.decoding.sampling import next_token_probabilities, sample
from funcnet.decoding.search import Hypotheses, beam_search, sample_to_end

__all__ = ["Hypotheses", "beam_search", "next_token_probabilities", "sample", "sample_to_end"]
