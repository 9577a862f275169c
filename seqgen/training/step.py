"""One training step: from a batch to updated weights."""

import torch
from torch import Tensor, nn

from seqgen.nn.graphs import GraphedFunction
from seqgen.nn.state import State, detach_state
from seqgen.training.batches import Batch, pad_batch_shape
from seqgen.training.device import allow_tf32, should_use_bf16
from seqgen.training.distributed import DistributedContext
from seqgen.training.model import Model
from seqgen.training.optimizers import build_optimizers

MAX_GRADIENT_NORM = 1.0


class TrainingStep:
    def __init__(self, model: Model, context: DistributedContext, has_fixed_shape: bool) -> None:
        self.model = model
        self.has_fixed_shape = has_fixed_shape  # such batches need no padding, which would enter a carried state
        self.loss_module = context.wrap_module(LossModule(model))
        self.learning_rate = torch.zeros((), device=model.device)  # the loop sets it before each call
        self.optimizers = build_optimizers(model, model.config.training, self.learning_rate)
        use_graphs = model.uses_cuda_graphs and context.world_size == 1
        self.graphed_update = GraphedFunction(self.update_weights) if use_graphs else None

    def update_weights(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        """Make one optimizer step. Return the loss before it, and the state for the next batch.

        This reads and writes tensors only, and never copies a value from the device.
        """
        self.model.train()
        self.model.zero_grad()
        loss, state = self.loss_module(batch, state)
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), MAX_GRADIENT_NORM, foreach=True)
        for optimizer in self.optimizers:
            optimizer.step()
        return loss.detach(), detach_state(state)

    def __call__(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        """Run `update_weights`, directly or from a CUDA graph."""
        with allow_tf32(self.model.config.training.precision != "float32"):
            if self.graphed_update is None:
                return self.update_weights(batch, state)
            return self.graphed_update(batch if self.has_fixed_shape else pad_batch_shape(batch), state)


class LossModule(nn.Module):
    """The loss of a batch as a module's `forward`, which is the method that DistributedDataParallel wraps."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self.use_bf16 = should_use_bf16(model.device, model.config.training)

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        with torch.autocast(self.model.device.type, torch.bfloat16, enabled=self.use_bf16):
            example_losses, state = self.model.compute_training_loss(batch.tensors, state)
        return (example_losses * batch.loss_weights).sum(), state
