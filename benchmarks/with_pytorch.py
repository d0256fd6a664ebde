"""PyTorch's side: `nn.GRU` on time-first input, and its own centred RMSprop."""

from collections.abc import Callable

import torch
from torch import nn

from benchmarks.problem import DECAY, EPS, LEARNING_RATE, MOMENTUM, Problem
from funcnet.host import usable_cores

torch.set_num_threads(usable_cores())
# On a GPU, as JAX does by default. PyTorch's default is TF32 in cuDNN alone.
torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True

Work = Callable[[], torch.Tensor]


def _device(problem: Problem) -> str:
    if problem.device == "gpu" and not torch.cuda.is_available():
        raise SystemExit(f"PyTorch {torch.__version__} finds no GPU. Install a build with CUDA.")
    return "cpu" if problem.device == "cpu" else "cuda"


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
    return nn.ModuleList([embedding, gru, head]).to(_device(problem))


def gru_lm(problem: Problem, record: Callable[[Work], Work] | None = None):
    embedding, gru, head = model = _model(problem)
    how = {"momentum": MOMENTUM, "centered": True, "foreach": True, "capturable": record is not None}
    optimizer = torch.optim.RMSprop(model.parameters(), LEARNING_RATE, DECAY, EPS**0.5, **how)
    ids = torch.from_numpy(problem.tokens()).long().T.contiguous().to(_device(problem))

    def step():
        optimizer.zero_grad()
        logits = head(gru(embedding(ids[:-1]))[0])
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), ids[1:].flatten())
        loss.backward()
        optimizer.step()
        return loss.detach()

    first_loss = step().item()
    norm = torch.cat([weight.grad.flatten() for weight in model.parameters()]).double().norm().item()
    work = record(step) if record else step

    def run(calls):
        for _ in range(calls):
            loss = work()
        return loss.item()

    return run, [first_loss, norm]


def sampling(problem: Problem, record: Callable[[Work], Work] = lambda work: work):
    embedding, gru, head = _model(problem)
    # For single steps the cell is faster than nn.GRU.
    cell = nn.GRUCell(problem.embedding, problem.width, device=_device(problem))
    cell.load_state_dict({name.removesuffix("_l0"): value for name, value in gru.state_dict().items()})
    head.bias.data[0] = -torch.inf  # funcnet never draws the unknown token
    first = torch.tensor([1], device=_device(problem))

    @torch.inference_mode()
    def generate(length, choose):
        token, h, tokens = first, None, []
        for _ in range(length):
            h = cell(embedding(token), h)
            token = choose(head(h))
            tokens.append(token)
        return torch.cat(tokens)

    def draw(logits):
        if problem.device == "cpu":
            return torch.multinomial(logits.softmax(1), 1)[0]
        # What multinomial does, without the kernels that check its input.
        return (logits.softmax(1) / torch.empty_like(logits).exponential_()).argmax(1)

    greedy = record(lambda: generate(20, lambda logits: logits.argmax(1)))().tolist()
    work = record(lambda: generate(problem.sample_length, draw))
    return lambda calls: [work().tolist() for _ in range(calls)], greedy


def ceiling(problem: Problem):
    matrix = torch.from_numpy(problem.matrix()).to(_device(problem))
    out = torch.empty_like(matrix)

    def run(calls):
        for _ in range(calls):
            torch.mm(matrix, matrix, out=out)
        return out[0, 0].item()

    return run, None
