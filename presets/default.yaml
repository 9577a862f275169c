# The default run, which every other preset starts from. A key left out here has its default from docs/parameters.md.
datasets:
  songci: {kind: poems, source: data/sample/songci/manifest.json}
  pinyin: {kind: pinyin, source: data/sample/songci/manifest.json}
  fashion: {kind: images, source: data/sample/fashion/manifest.json, size: 28}
  fashion16: {kind: images, source: data/sample/fashion/manifest.json, size: 16, levels: 4}

lm:
  models:
    lstm:
      dataset: songci
      training: {steps: 850, weight_decay: 0.1, valid_examples: 60}
    gru:
      dataset: songci
      cell: gru
      training: {steps: 850, weight_decay: 0.1, valid_examples: 60}
    bidirectional:
      dataset: songci
      bidirectional: true
      hidden_size: 128
      training: {steps: 700, weight_decay: 0.1, valid_examples: 60}

seq2seq:
  models:
    attention: &seq2seq
      dataset: pinyin
      embedding_size: 96
      training: {steps: 500, batch_size: 512, learning_rate: 0.02, weight_decay: 0.05, valid_examples: 1000}
    fixed_context: {<<: *seq2seq, attention: none}

pixelcnn:
  models:
    mixture:
      dataset: fashion
      channels: 24
      training: {steps: 1500, batch_size: 8, learning_rate: 0.02, weight_decay: 0.05}
    classic:
      dataset: fashion16
      network: classic
      channels: 128
      blocks: 5
      head: softmax
      training: {steps: 520, batch_size: 8, valid_examples: 100}
