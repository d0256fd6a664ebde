"""funcnet beside PyTorch and Flax. Run `python -m benchmarks --help`."""
