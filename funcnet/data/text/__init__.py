"""Texts: lines, pairs, tagged sentences and corpora, and their tokens."""
