# All the public data, and models that would take hours on a CPU. These settings are not tuned.
device: cuda

datasets:
  songci: {source: data/sources/songci.json}
  pinyin: {source: data/sources/songci.json, held_out_pairs: 100000}  # every held-out clause
  fashion: {source: data/sources/fashion.json, valid_images: 5000}
  fashion16: {source: data/sources/fashion.json, valid_images: 5000}

lm:
  models:
    lstm: &lm
      layers: 2
      embedding_size: 256
      hidden_size: 768
      dropout: 0.3  # the corpus is small for a model of this size
      training: {steps: 6000, batch_size: 64, learning_rate: 0.003, weight_decay: 0.2, valid_examples: 1000}
    gru: *lm
    bidirectional: *lm

seq2seq:
  models:
    attention: &seq2seq
      embedding_size: 256
      hidden_size: 256
      dropout: 0.25
      training: {steps: 10000, batch_size: 512, learning_rate: 0.003, weight_decay: 0.1, valid_examples: 10000}
    fixed_context: *seq2seq

pixelcnn:
  models:
    mixture:
      channels: 96
      blocks: 20
      components: 10
      training: {steps: 15000, batch_size: 64, learning_rate: 0.003, weight_decay: 0.1, valid_examples: 2000}
    classic:
      training: {steps: 8000, batch_size: 128, learning_rate: 0.002, valid_examples: 2000}
