"""A longer run of the trials against torch: `python -m tests.operators.campaign`."""

import argparse
import random
import warnings
from collections.abc import Iterator

import torch

from gradsight.semantics.operators.predict import knows
from tests.operators import layer_cases
from tests.operators.trials import Trial, layer_trials, operator_trials
from tools.operator_table import names, samples


def trials(calls: int, seed: int) -> Iterator[Trial]:
    rng = random.Random(seed)
    samples.seed(seed)
    for name in filter(knows, names.tensor_names()):
        yield from operator_trials(name, calls, rng)
    for name, found in layer_cases.cases().items():
        for made, given in rng.choices(found, k=calls):
            yield from layer_trials(name, made, given, rng.random() < 0.5, rng)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=60, help="how many to draw for each name")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    total = wrong = unanswered = 0
    for trial in trials(options.calls, options.seed):
        total += 1
        wrong += bool(trial.faults)
        unanswered += not trial.is_answered
        if trial.faults:
            print(*trial.faults, trial.description)
    print(f"{total} predictions: {wrong} with a false fact, {unanswered} unanswered")


if __name__ == "__main__":
    main()
