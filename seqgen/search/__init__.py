"""Choose the output of any autoregressive model: by sampling, exhaustive search or beam search."""
