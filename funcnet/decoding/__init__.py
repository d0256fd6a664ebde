"""Generating tokens from any step function, and reading them from the outputs of CTC."""

from funcnet.decoding.ctc import CTCSearch, ctc_greedy
from funcnet.decoding.sampling import next_token_probabilities, sample
from funcnet.decoding.search import Hypotheses, beam_search, sample_to_end

__all__ = [
    "CTCSearch",
    "Hypotheses",
    "beam_search",
    "ctc_greedy",
    "next_token_probabilities",
    "sample",
    "sample_to_end",
]
