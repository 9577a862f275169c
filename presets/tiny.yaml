# One model of each family, for a few steps: it shows in a minute that an installation works, and learns nothing.
run: [lm/lstm, seq2seq/attention, pixelcnn/mixture]

device: cpu
datasets:
  pinyin: {held_out_pairs: 50}
  fashion16: {size: 8, valid_images: 50}
lm:
  models:
    lstm: {embedding_size: 8, hidden_size: 8, training: {steps: 6, validations: 3}}
seq2seq:
  sweep: {beam_sizes: []}
  models:
    attention: {embedding_size: 8, hidden_size: 8, training: {steps: 6, validations: 3}}
pixelcnn:
  models:
    mixture: {dataset: fashion16, channels: 4, blocks: 1, training: {steps: 6, validations: 3, precision: float32}}
