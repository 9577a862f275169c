"""A training loop as tutorials write it: eager steps of fused AdamW at a constant rate, under bf16 autocast."""

from collections.abc import Iterator
from itertools import islice

import torch

from seqgen.training.batches import ExampleDataset
from seqgen.training.device import should_use_bf16
from seqgen.training.model import Model


def iterate_plain_steps(model: Model, train_set: ExampleDataset, steps: int) -> Iterator[int]:
    """Train `model` with the batch size, learning rate and weight decay of its config. Yield each step's number."""
    config = model.config.training
    use_bf16 = should_use_bf16(model.device, config)
    optimizer = torch.optim.AdamW(
        model.parameters(), config.learning_rate, weight_decay=config.weight_decay, fused=True
    )
    train_set = train_set.to(model.device)
    batches = islice(train_set.iterate_batch_indices(config.batch_size, seed=0), steps)
    for step, indices in enumerate(batches, start=1):
        with torch.autocast(model.device.type, torch.bfloat16, enabled=use_bf16):
            losses, _ = model.train().compute_training_loss(train_set.get_rows(indices), ())
        optimizer.zero_grad()
        (losses.sum() / train_set.count_tokens(indices)).backward()
        optimizer.step()
        yield step
