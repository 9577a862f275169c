"""What all families share: batches, the model interface, optimizers, the training loop and its checkpoints."""
