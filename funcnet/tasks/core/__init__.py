"""What all tasks share: the contract, its parts, evaluation and prediction."""
