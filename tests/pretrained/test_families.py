"""Each family computes what its original library does, and all else is refused."""

import json
import pickle
import shutil

import jax
import numpy as np
import pytest
import sentencepiece
from PIL import Image

import funcnet
from funcnet import FuncnetError, interop
from funcnet.interop.hf import tokenizers
from funcnet.interop.hf.hub import Source
from funcnet.layers import Masked, unmask
from tests.pretrained.tiny import MODELS
from tests.support import assert_close, normal

TEXT = "The cät sees a  fox."


def both_outputs(torch, source, theirs, side=16, tokens=300):
    model, params, state = interop.from_pretrained(source)
    theirs = theirs.base_model if type(theirs).__name__.endswith("MaskedLM") else theirs
    if "embedding" in params:
        ids, real = (
            np.random.default_rng(0).integers(5, tokens, (3, 9)),
            np.arange(9) < np.array([[9], [4], [1]]),
        )
        x, expected = (
            Masked(ids, real),
            theirs(torch.tensor(ids), attention_mask=torch.tensor(real).long())[0],
        )
    else:
        expected = theirs(torch.tensor(x := normal(0, 2, side, side, 3)).permute(0, 3, 1, 2))
        expected = expected if isinstance(expected, torch.Tensor) else expected[0]
        expected = expected.permute(0, 2, 3, 1) if expected.ndim == 4 else expected
    found, mask = jax.device_get(unmask(jax.jit(model.apply)(params, state, x)[0]))
    return (found, expected.numpy()) if mask is None else (found[mask], expected.numpy()[mask])


@pytest.mark.parametrize("name", MODELS)
def test_the_outputs_are_those_of_transformers(torch, tiny, name):
    assert_close(*both_outputs(torch, *tiny(name)), 1e-4)


@pytest.mark.parametrize("name", ["bert", "roberta"])
def test_the_older_tokenizer_files_give_the_ids_of_transformers(torch, tiny, name):
    from transformers import AutoTokenizer

    ours, theirs = (
        tokenizers.for_an_encoder(Source.open(tiny(name)[0])),
        AutoTokenizer.from_pretrained(tiny(name)[0]),
    )
    assert ours.between_marks(ours.pieces(TEXT)) == theirs(TEXT).input_ids


def test_llamas_older_tokenizer_gives_the_ids_of_sentencepiece(tiny):
    folder, text = tiny("llama")[0], "the owl hears a hön."
    ours = tokenizers.for_a_language_model(Source.open(folder))
    ids = sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model")).encode(text, add_bos=True)
    assert ours.before(text) + ours.encode(text) == ids and ours.decode(ids[2:], after="the") == text[3:]


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_greedy_text_is_that_of_transformers(torch, tiny, name):
    folder, theirs = tiny(name)
    run = pickle.loads(pickle.dumps(funcnet.load(folder, device="cpu")))
    words, prompt = run._task.fitted, "the cat"
    ids = words.before(prompt) + words.encode(prompt)
    for _ in range(30):
        ids.append(int(theirs(torch.tensor([ids])).logits[0, -1].argmax()))
    assert run.generate(prompt, 30, temperature=0) == prompt + words.decode(ids[-30:], after=prompt)


def test_a_model_with_a_head_predicts_and_is_scored_as_it_is(torch, tiny):
    from transformers import AutoTokenizer

    folder, theirs = tiny("bert_tags")
    words = ["The", "cats", "see", "owl."]
    pieces = AutoTokenizer.from_pretrained(folder)(words, is_split_into_words=True, return_tensors="pt")
    best = theirs(**pieces).logits[0].argmax(1)
    tags = [theirs.config.id2label[int(best[pieces.word_ids().index(n)])] for n in range(4)]
    run = funcnet.load(folder, device="cpu")
    short, long = run.predict([words, words * 20])
    assert short["tags"] == tags and len(long["tags"]) == 80
    assert run.evaluate([(words, tags)])["accuracy"] == 1

    folder, theirs = tiny("distilbert")
    texts = [TEXT, "owl " * 50]
    pieces = AutoTokenizer.from_pretrained(folder)(texts, truncation=True, max_length=34, padding=True)
    chances = theirs(*map(torch.tensor, (pieces.input_ids, pieces.attention_mask))).logits.softmax(1).numpy()
    run = funcnet.load(folder, device="cpu", overrides=["data.rename_labels={good: LABEL_1}"])
    assert_close(np.array([row["probability_LABEL_1"] for row in run.predict(texts)]), chances[:, 1], 1e-4)
    assert run.evaluate([(TEXT, "good")])["loss"] == pytest.approx(-np.log(chances[0, 1]), 1e-4)


def test_an_image_is_resized_and_scaled_as_its_processor_says(torch, tiny):
    folder, theirs = tiny("resnet")
    pixels = np.random.default_rng(0).integers(256, size=(1, 50, 75, 3), dtype="u1")
    cropped = np.asarray(Image.fromarray(pixels[0]).resize((30, 20), Image.Resampling.BICUBIC))[2:18, 7:23]
    expected = theirs(torch.tensor(cropped / 127.5 - 1).float().permute(2, 0, 1)[None]).logits.softmax(1)
    [row] = funcnet.load(folder, device="cpu").predict(pixels)
    assert row["probability_LABEL_1"] == pytest.approx(float(expected[0, 1]), abs=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"model_type": "t5"},
        {"model_type": "gpt2", "scale_attn_by_inverse_layer_idx": True},
        {"model_type": "bert", "position_embedding_type": "relative_key"},
        {"model_type": "bert", "auto_map": {"AutoModel": "own.Model"}},
        {"model_type": "distilbert", "activation": "mish"},
        {"model_type": "llama", "rope_scaling": {"rope_type": "llama3"}},
        {"model_type": "llama", "head_dim": 7},
        {"architecture": "resnet50d"},
    ],
)
def test_what_our_layers_would_miscompute_is_refused_by_name_without_its_weights(settings, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(settings))
    with pytest.raises(FuncnetError, match=f"has \\w*{list(settings)[-1][:3]}\\w*: .* can be loaded"):
        funcnet.load(tmp_path)


@pytest.mark.parametrize(
    ("file", "change", "said"),
    [
        ("config.json", {"num_hidden_layers": 1}, "does not describe, such as encoder.layer.1"),
        ("config.json", {"num_hidden_layers": 3}, "has no encoder.layer.2"),
        ("config.json", {"intermediate_size": 5}, "does not fit the model"),
        ("config.json", {"hidden_size": "wide"}, "make no model"),
        ("model.safetensors", {}, "is damaged"),
        ("model.safetensors.index.json", {"weight_map": {"a": "../b.safetensors"}}, "no shard beside it"),
        ("modules.json", [{"type": "models.Dense", "path": "2_Dense"}], "module 2_Dense"),
    ],
)
def test_files_that_do_not_fit_together_are_named(tiny, tmp_path, file, change, said):
    path = shutil.copytree(tiny("bert")[0], tmp_path / "model") / file
    path.write_text(json.dumps(json.loads(path.read_text()) | change if file == "config.json" else change))
    with pytest.raises(FuncnetError, match=said):
        interop.from_pretrained(path.parent)


def fetched(load, name):
    try:
        return load(name)
    except OSError:
        pytest.skip(f"cannot fetch {name}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", ""),
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "ForSequenceClassification"),
        ("dslim/bert-base-NER", "ForTokenClassification"),
        ("FacebookAI/roberta-base", ""),
        ("microsoft/resnet-50", "ForImageClassification"),
        ("facebook/dinov2-small", ""),
        ("distilbert/distilgpt2", "ForCausalLM"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "ForCausalLM"),
    ],
)
def test_a_published_model_gives_the_outputs_and_the_ids_of_transformers(torch, name, kind):
    transformers = pytest.importorskip("transformers")
    theirs = (
        fetched(getattr(transformers, f"AutoModel{kind}").from_pretrained, name).float().requires_grad_(False)
    )
    assert_close(*both_outputs(torch, f"hf:{name}", theirs, 224, 20_000), 1e-4)
    if hasattr(theirs.config, "vocab_size") and kind != "ForCausalLM":
        ours = tokenizers.for_an_encoder(Source.open(f"hf:{name}"))
        assert (
            ours.between_marks(ours.pieces(TEXT))
            == transformers.AutoTokenizer.from_pretrained(name)(TEXT).input_ids
        )


@pytest.mark.slow
def test_timms_resnet_gives_the_logits_of_pytorch(torch):
    from benchmarks.timm_resnet import RESNET, resnet18

    theirs = fetched(lambda _: resnet18(), RESNET).requires_grad_(False)
    assert_close(*both_outputs(torch, f"hf:{RESNET}", theirs, 224), 1e-4)


@pytest.mark.slow
def test_xlm_rs_sentencepiece_model_gives_the_ids_of_its_tokenizer_json(tmp_path):
    hub, text = pytest.importorskip("huggingface_hub"), "Grüße, ２０２４年 мир ☃\u0b80!"
    found = []
    for file in ("tokenizer.json", "sentencepiece.bpe.model"):
        path = fetched(lambda name, file=file: hub.hf_hub_download(name, file), "FacebookAI/xlm-roberta-base")
        (folder := tmp_path / file[:4]).mkdir()
        shutil.copy(path, folder / file)
        found.append((own := tokenizers.for_an_encoder(Source.open(folder))).between_marks(own.pieces(text)))
    assert found[0] == found[1]
