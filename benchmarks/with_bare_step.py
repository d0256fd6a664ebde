"""The `trainer` case's peer: the same steps with nothing around them."""

from benchmarks.problem import Problem
from benchmarks.with_funcnet import TRAINER_STEPS, train


def trainer(problem: Problem):
    run, _ = train(problem)
    return lambda calls: run(calls * TRAINER_STEPS), None
