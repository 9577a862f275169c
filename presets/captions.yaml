# The captioning model, alone. The first run downloads 30 MB.
run: [seq2seq/captions]

datasets:
  scenes: {kind: scenes, source: data/sources/fashion.json}

seq2seq:
  models:
    captions:
      dataset: scenes
      attention: bilinear
      embedding_size: 32
      softmax_fraction: 1.0  # there are few words
      training: {steps: 2500, batch_size: 48, learning_rate: 0.005, weight_decay: 0.1, valid_examples: 500}
