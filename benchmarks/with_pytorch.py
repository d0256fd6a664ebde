"""PyTorch's side."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch.nn import functional as F
from torch.utils._pytree import tree_map

from benchmarks.cases import ADAM
from benchmarks.problem import (
    CHECKED,
    GRAVES,
    SAMPLED,
    Problem,
    matrix,
    normal,
    pretrained_inputs,
    softmax_inputs,
)
from benchmarks.pytorch_layers import Model
from funcnet.runtime.machine import usable_cores

torch.set_num_threads(usable_cores())
# On a GPU, as JAX does by default. PyTorch's default is TF32 in cuDNN alone.
torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True

Work = Callable[[], torch.Tensor]
UNKNOWN, END, BEAM, SENTENCES_AT_ONCE = 0, 1, 5, 64


def _device(problem: Problem) -> str:
    if problem.device == "gpu" and not torch.cuda.is_available():
        raise SystemExit(f"PyTorch {torch.__version__} finds no GPU. Install a build with CUDA.")
    return "cpu" if problem.device == "cpu" else "cuda"


def _tensors(problem: Problem, tree):
    return tree_map(
        lambda x: torch.tensor(x, dtype=torch.long if x.dtype.kind == "i" else None, device=_device(problem)),
        tree,
    )


def _loss(model: Model, batch: dict) -> torch.Tensor:
    if "ids" in batch:
        return F.cross_entropy(model(batch["ids"][:, :-1], {}).flatten(0, 1), batch["ids"][:, 1:].flatten())
    if "x" in batch:
        x = batch["x"]
        return F.cross_entropy(model(x if isinstance(x, dict) else x.permute(0, 3, 1, 2), {}), batch["y"])
    if "samples" in batch:
        steps, labels = model(batch["samples"], {}).log_softmax(2).transpose(0, 1), batch["labels"]
        return F.ctc_loss(steps, labels, torch.full_like(labels[:, 0], len(steps)), (labels >= 0).sum(1))
    lengths = batch["words"][1].sum(1)
    words, real, tags = (x[lengths > 0, : lengths.max()] for x in (*batch["words"], batch["tags"][0]))
    lengths, (first, moves, last) = lengths[lengths > 0], model.chain
    emissions = model(words, {"lengths": lengths.cpu()})
    totals = first + emissions[:, 0]
    for step, kept in zip(emissions.unbind(1)[1:], real.unbind(1)[1:], strict=True):
        totals = torch.where(kept[:, None], (totals[:, :, None] + moves).logsumexp(1) + step, totals)
    path = (emissions.gather(2, tags[..., None])[..., 0] * real).sum() + (
        moves[tags[:, :-1], tags[:, 1:]] * real[:, 1:]
    ).sum()
    ends = first[tags[:, 0]].sum() + last[tags.gather(1, lengths[:, None] - 1)].sum()
    return ((totals + last).logsumexp(1).sum() - path - ends) / lengths.sum()


def train(problem: Problem, prepare=lambda loss: loss, record: Callable[[Work], Work] | None = None):
    model = Model(problem.layers, problem.params).to(_device(problem))
    batches = _tensors(problem, problem.batches)
    optimizer = torch.optim.Adam(
        model.parameters(), ADAM["learning_rate"], fused=True, capturable=record is not None
    )
    loss_of = prepare(partial(_loss, model))

    def steps(batches=batches):
        for batch in batches:
            optimizer.zero_grad()
            (loss := loss_of(batch)).backward()
            optimizer.step()
        return loss.detach()

    first_loss = steps(batches[:1]).item()
    norm = torch.cat([weight.grad.flatten() for weight in model.parameters()]).double().norm().item()
    work = record(steps) if record else steps
    return lambda calls: [work() for _ in range(calls)][-1].item(), [first_loss, norm]


def _pretrained(problem: Problem):
    """The module, its weights to train, a function that gives the logits, and the classes."""
    x, y, head = _tensors(problem, pretrained_inputs(problem))
    if x.ndim == 2:
        from transformers import AutoModel

        model = AutoModel.from_pretrained(problem.config["name"], add_pooling_layer=False).to(x.device)
        model.embeddings.word_embeddings.requires_grad_(False)
        mask = torch.ones_like(x)
    else:
        from benchmarks.timm_resnet import resnet18

        model, x = resnet18().resnet.to(x.device, memory_format=torch.channels_last), x.permute(0, 3, 1, 2)

    def logits():
        return (model(x, attention_mask=mask)[0].mean(1) if x.ndim == 2 else model(x)[1].flatten(1)) @ head

    return (
        model,
        [head.requires_grad_(), *(own for own in model.parameters() if own.requires_grad)],
        logits,
        y,
    )


def tune(problem: Problem, prepare=lambda function: function):
    model, weights, logits, y = _pretrained(problem)
    model.train(len(problem.config["shape"]) == 2)  # with dropout, but with a ResNet's statistics frozen
    optimizer, logits = torch.optim.Adam(weights, ADAM["learning_rate"], fused=True), prepare(logits)

    def run(calls):
        for _ in range(calls):
            optimizer.zero_grad()
            (loss := F.cross_entropy(logits(), y)).backward()
            optimizer.step()
        return [loss.item()]

    check = run(1)
    return run, None if model.training else check


def infer(problem: Problem, prepare=lambda function: function):
    logits = prepare(_pretrained(problem)[2])

    @torch.inference_mode()
    def run(calls):
        return [[logits() for _ in range(calls)][-1].abs().mean().item()]

    return run, run(1)


def sample(problem: Problem):
    model = Model(problem.layers, problem.params).to(_device(problem))
    line_end = torch.tensor([[len(model.table) - 1]], device=_device(problem))  # the rarest token

    @torch.inference_mode()
    def generate(length, choose):
        tokens, cache = [line_end], {}
        for position in range(length):
            logits = model(tokens[-1], {"cache": cache, "position": position})[:, 0]
            logits[:, UNKNOWN] = -torch.inf
            tokens.append(choose(logits))
        return torch.cat(tokens[1:])[:, 0].tolist()

    def run(calls):
        return [
            generate(SAMPLED, lambda logits: torch.multinomial(logits.softmax(1), 1)) for _ in range(calls)
        ]

    return run, generate(CHECKED, lambda logits: logits.argmax(1, keepdim=True))


def beam(problem: Problem):
    encoder, decoder = (
        Model(layers, problem.params[name]).to(_device(problem)) for name, _, layers in problem.layers
    )
    sources = sorted(_tensors(problem, problem.batches), key=len)
    limit = problem.config["decoding"]["max_length"]

    def search(group):
        source = torch.nn.utils.rnn.pad_sequence(group, True, -1)
        rows = torch.arange(len(group), device=group[0].device)[:, None]
        extra = {"readable": (source >= 0)[:, None, None]}
        extra |= {"memory": encoder(source.clamp(0), extra), "cache": {}, "fixed": {}}
        tokens = source.new_full((len(group), BEAM, 1), END)
        totals = extra["memory"].new_full((len(group), BEAM), -torch.inf)
        best, totals[:, 0] = totals[:, 0].clone(), 0
        for length in range(limit + 1):
            logits = decoder(tokens[..., -1].view(-1, 1), extra | {"position": length}).view(
                len(group), BEAM, -1
            )
            logits[..., UNKNOWN] = -torch.inf
            candidates = logits.log_softmax(2).add_(totals[..., None])
            ending, candidates[..., END] = candidates[..., END].clone(), -torch.inf
            totals, picks = candidates.flatten(1).topk(BEAM)
            counts = (ending >= torch.cat([totals, ending], 1).topk(BEAM)[0][:, -1:]) | (length == limit)
            best = best.maximum(torch.where(counts, ending / (length + 1), -torch.inf).amax(1))
            parents = picks // logits.shape[2]
            tokens = torch.cat([tokens[rows, parents], picks[..., None] % logits.shape[2]], 2)
            extra["cache"] = {
                name: kept.index_select(1, (parents + BEAM * rows).flatten())
                for name, kept in extra["cache"].items()
            }
        return best.tolist()

    @torch.inference_mode()
    def run(calls):
        starts = range(0, len(sources), SENTENCES_AT_ONCE)
        return [
            score
            for _ in range(calls)
            for start in starts
            for score in search(sources[start : start + SENTENCES_AT_ONCE])
        ]

    return run, [float(np.mean(run(1)))]


def _repeated(work: Work, check=lambda result: [result.item()]):
    def run(calls):
        for _ in range(calls):
            result = work()
        return check(result)

    return run, run(1)


def softmax_layer(problem: Problem, prepare=lambda loss: loss):
    *inputs, y = _tensors(problem, softmax_inputs())
    x, weights, bias = (tensor.requires_grad_() for tensor in inputs)

    loss_of = prepare(lambda: F.cross_entropy(torch.addmm(bias, x, weights), y))

    def work():
        torch.autograd.grad(loss := loss_of(), inputs)
        return loss

    return _repeated(work)


def graves_step(problem: Problem, prepare=lambda step: step):
    weights, gradient = _tensors(problem, (normal(1_000_000) / 1000, normal(1_000_000, seed=1)))
    how = {"momentum": GRAVES["momentum"], "centered": True, "foreach": True}
    optimizer = torch.optim.RMSprop([weights], GRAVES["learning_rate"], GRAVES["decay"], GRAVES["eps"], **how)
    weights.grad, step = gradient, prepare(optimizer.step)
    return _repeated(lambda: step() or weights[0])


def ceiling(problem: Problem):
    out = torch.empty_like(square := _tensors(problem, matrix(problem.device)))
    return _repeated(lambda: torch.mm(square, square, out=out)[0, 0])[0], None
