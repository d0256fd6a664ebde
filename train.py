"""`python train.py ...` is `funcnet train ...`."""

import sys

from funcnet.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
