# A character-level model of your own text, alone. Put the text in data/raw/text.txt.
run: [lm/lstm]

datasets:
  text: {kind: text, source: data/raw/text.txt}

lm:
  models:
    lstm:
      dataset: text
      ngram_order: 4
      embedding_size: 128
      window_length: 64
      state_reset_rate: 0.1
      embedding_dropout: 0.03
      training: {steps: 1100, batch_size: 28, learning_rate: 0.015, weight_decay: 0.25, weight_averaging: 0.1}
