# The best recipe for Song ci perplexity, alone. The embedded sample is the whole corpus, so nothing is downloaded.
run: [lm/lstm]

lm:
  models:
    lstm:
      embedding_size: 192
      hidden_size: 512
      dropout: 0.15  # with the weight decay, against overfitting in nine epochs
      softmax_fraction: 0.3
      training: {steps: 3500, batch_size: 48, learning_rate: 0.005, weight_decay: 0.2, valid_examples: 300}
