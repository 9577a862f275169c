"""Language models. Only `write`, `fill` and `evaluate` apply the rules of Song ci."""
