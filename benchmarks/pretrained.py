"""Fine-tuning with the defaults, beside frozen features: `python -m benchmarks.pretrained [NAME ...]`.

The baseline is a logistic regression of cross-validated strength on PyTorch's pooled features.
"""

import argparse
import logging
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegressionCV

import funcnet
from benchmarks.cases import MINILM, RESNET
from benchmarks.defaults import show
from benchmarks.text_sets import drawn, lines, public
from benchmarks.timm_resnet import resnet18

MEAN, DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], "f")


def sentence_vectors(pairs):
    from transformers import AutoModel, AutoTokenizer

    model, tokenizer = AutoModel.from_pretrained(MINILM), AutoTokenizer.from_pretrained(MINILM)
    texts, labels = zip(*pairs, strict=True)
    vectors = []
    for start in range(0, len(texts), 64):
        batch = tokenizer(list(texts[start : start + 64]), padding=True, return_tensors="pt")
        vectors.append((model(**batch)[0] * batch.attention_mask[..., None]).sum(1))
    return torch.nn.functional.normalize(torch.cat(vectors)).numpy(), labels


def image_vectors(folder):
    model, files, vectors = resnet18().resnet, sorted(Path(folder).glob("*/*")), []
    for image in (Image.open(file).convert("RGB") for file in files):  # as its config.json says
        width, height = (235 * side // min(image.size) for side in image.size)
        x = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC), "f") / 255
        x = (x[(height - 224) // 2 :, (width - 224) // 2 :][:224, :224] - MEAN) / DEVIATION
        vectors.append(model(torch.tensor(x).permute(2, 0, 1)[None]).pooler_output.ravel())
    return torch.stack(vectors).numpy(), [file.parent.name for file in files]


def trashnet():
    folder = Path(os.environ["FUNCNET_DATA"], "trashnet")
    return RESNET, {"data": {"train": str(folder / "train")}}, str(folder / "test"), image_vectors


def sst2_400():
    train = drawn(lines("stsa.binary.train"), 400)[0]
    return MINILM, {"data": {"train": train}}, lines("stsa.binary.test"), sentence_vectors


def trec():
    train, test = (lines(name, coarse=True) for name in ("train_5500.label", "TREC_10.label"))
    return MINILM, {"data": {"train": train}}, test, sentence_vectors


def wnut17():
    train, valid, test = (
        str(public(name)) for name in ("wnut17train.conll", "emerging.dev.conll", "emerging.test.annotated")
    )
    return MINILM, {"task": "tagging", "data": {"train": train, "valid": valid}}, test, None


SETS = {each.__name__: each for each in (trashnet, sst2_400, trec, wnut17)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=SETS, metavar="NAME", help=", ".join(SETS))
    logging.getLogger("funcnet").setLevel("ERROR")
    show("accuracy or F1, %", ["recipe", "seconds", "funcnet", "frozen"])
    for name in parser.parse_args().names:
        model, config, test, vectors = SETS[name]()
        with tempfile.TemporaryDirectory() as out:
            began = time.perf_counter()
            run = funcnet.train(config | {"init_from": f"hf:{model}"}, out=out, progress=False)
            seconds, scores = (
                time.perf_counter() - began,
                [run.evaluate(test)["accuracy" if vectors else "f1"]],
            )
        if vectors:
            with torch.inference_mode():
                train, test = vectors(config["data"]["train"]), vectors(test)
            baseline = LogisticRegressionCV(Cs=np.logspace(-2, 3, 6), max_iter=2000).fit(*train)
            scores.append(baseline.score(*test))
        show(name, [run.config.training.tune, round(seconds), *(round(100.0 * own, 1) for own in scores)])


if __name__ == "__main__":
    main()
