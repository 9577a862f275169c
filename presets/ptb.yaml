# Penn Treebank by words, alone: 20 epochs. The first run downloads 6 MB.
run: [lm/lstm]

datasets:
  ptb: {kind: text, source: data/sources/ptb.json, tokens: {unit: word}}

lm:
  models:
    lstm:
      dataset: ptb
      embedding_size: 256
      hidden_size: 384
      state_reset_rate: 0.02
      dropout: 0.3
      embedding_dropout: 0.1
      weight_dropout: 0.1
      softmax_fraction: 0.05
      training:
        steps: 6000
        batch_size: 96
        learning_rate: 0.008
        weight_decay: 0.3
        weight_averaging: 0.05
        valid_examples: 40
