"""PyTorch's side: `nn.GRU` on time-first input, and its own centred RMSprop."""

import torch
from torch import nn

from benchmarks.problem import DECAY, EPS, LEARNING_RATE, MATRIX, MOMENTUM, Problem
from funcnet.host import usable_cores

torch.set_num_threads(usable_cores())


def _model(problem: Problem) -> nn.ModuleList:
    embedding, gru = (
        nn.Embedding(problem.symbols, problem.embedding),
        nn.GRU(problem.embedding, problem.width),
    )
    head = nn.Linear(problem.width, problem.symbols)
    weights = {name: torch.from_numpy(array) for name, array in problem.weights().items()}
    with torch.no_grad():
        embedding.weight.copy_(weights["table"])
        gru.weight_ih_l0.copy_(weights["input_weights"].T)
        gru.weight_hh_l0.copy_(weights["hidden_weights"].T)
        gru.bias_ih_l0.copy_(weights["input_bias"])
        gru.bias_hh_l0.copy_(weights["hidden_bias"])
        head.weight.copy_(weights["head_weights"].T)
        head.bias.copy_(weights["head_bias"])
    return nn.ModuleList([embedding, gru, head])


def gru_lm(problem: Problem):
    embedding, gru, head = model = _model(problem)
    optimizer = torch.optim.RMSprop(
        model.parameters(), LEARNING_RATE, DECAY, EPS**0.5, momentum=MOMENTUM, centered=True, foreach=True
    )
    ids = torch.from_numpy(problem.tokens()).long().T.contiguous()

    def run(calls):
        for _ in range(calls):
            optimizer.zero_grad()
            logits = head(gru(embedding(ids[:-1]))[0])
            loss = nn.functional.cross_entropy(logits.flatten(0, 1), ids[1:].flatten())
            loss.backward()
            optimizer.step()
        return loss.item()

    return run, [
        run(1),
        torch.cat([weight.grad.flatten() for weight in model.parameters()]).double().norm().item(),
    ]


def sampling(problem: Problem):
    embedding, gru, head = _model(problem)
    # For single steps the cell is faster than nn.GRU.
    cell = nn.GRUCell(problem.embedding, problem.width)
    cell.load_state_dict({name.removesuffix("_l0"): value for name, value in gru.state_dict().items()})
    head.bias.data[0] = -torch.inf  # funcnet never draws the unknown token

    @torch.inference_mode()
    def generate(length, choose):
        token, h, tokens = torch.tensor([1]), None, []
        for _ in range(length):
            h = cell(embedding(token), h)
            token = choose(head(h))
            tokens.append(token)
        return torch.cat(tokens).tolist()

    def run(calls):
        for _ in range(calls):
            generate(problem.sample_length, lambda logits: torch.multinomial(logits.softmax(1), 1)[0])

    return run, generate(20, lambda logits: logits.argmax(1))


def ceiling(problem: Problem):
    matrix, out = torch.ones(MATRIX, MATRIX), torch.empty(MATRIX, MATRIX)
    return lambda calls: [torch.mm(matrix, matrix, out=out) for _ in range(calls)], None
