# All the public data, and larger models, for two cores. The first run downloads 65 MB.
datasets:
  songci: {source: data/sources/songci.json}
  songci_words: {kind: poems, source: data/sources/songci.json, tokens: {unit: word}}
  tang: {kind: poems, source: data/sources/tang.json, simplify: true}
  pinyin: {source: data/sources/songci.json, held_out_pairs: 100000}  # every held-out clause
  fashion: {source: data/sources/fashion.json, valid_images: 5000}
  fashion16: {source: data/sources/fashion.json, valid_images: 5000}

lm:
  models:
    lstm: &lm
      dataset: songci
      embedding_size: 128
      hidden_size: 384
      dropout: 0.1  # several epochs would overfit without it
      softmax_fraction: 0.2
      training: {steps: 2000, batch_size: 32, learning_rate: 0.006, weight_decay: 0.1, valid_examples: 300}
    gru: *lm
    rnn: {<<: *lm, cell: rnn}
    stacked: {<<: *lm, layers: 2}
    word: {<<: *lm, dataset: songci_words}
    bidirectional: *lm
    tang: {<<: *lm, dataset: tang}

seq2seq:
  models:
    attention: &seq2seq
      embedding_size: 128
      hidden_size: 128
      dropout: 0.1
      training: {steps: 4000, batch_size: 256, learning_rate: 0.005, weight_decay: 0.1, valid_examples: 4000}
    fixed_context: *seq2seq

pixelcnn:
  models:
    mixture: &mixture
      dataset: fashion
      channels: 32
      blocks: 10
      components: 5
      training: {steps: 3500, batch_size: 16, learning_rate: 0.015, weight_decay: 0.05, valid_examples: 500}
    softmax:  # a step costs more, so it gets fewer for the same time
      <<: *mixture
      head: softmax
      training: {steps: 3200, batch_size: 16, learning_rate: 0.015, weight_decay: 0.05, valid_examples: 500}
    conditional: {<<: *mixture, conditional: true}
    classic:
      training: {steps: 3000, batch_size: 16, learning_rate: 0.003, valid_examples: 500}
