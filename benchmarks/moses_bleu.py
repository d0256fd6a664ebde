"""BLEU as Multi30k's published figures count it: `python -m benchmarks.moses_bleu OUTPUT REFERENCE`.

The German output is lower-cased, normalised and tokenised as Moses does it. The reference already is.
"""

import sys
from pathlib import Path

import sacrebleu
from sacremoses import MosesPunctNormalizer, MosesTokenizer


def main(output: str, reference: str) -> None:
    outputs, references = (Path(name).read_text("utf-8").splitlines() for name in (output, reference))
    if len(outputs) != len(references):
        raise SystemExit(f"{output} has {len(outputs)} lines, but {reference} has {len(references)}.")
    normalizer, tokenizer = MosesPunctNormalizer("de"), MosesTokenizer("de")
    tokens = [tokenizer.tokenize(normalizer.normalize(line.lower()), return_str=True) for line in outputs]
    print(sacrebleu.corpus_bleu(tokens, [references], tokenize="none", force=True))


if __name__ == "__main__":
    main(*sys.argv[1:])
