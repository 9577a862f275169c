# Four kinds of layer on two corpora. The steps give each model the same training time: 20 s on one core without bf16.
run:
  - lm/shakespeare_rnn
  - lm/shakespeare_lstm
  - lm/shakespeare_gru
  - lm/shakespeare_transformer
  - lm/songci_rnn
  - lm/songci_lstm
  - lm/songci_gru
  - lm/songci_transformer

datasets:
  shakespeare: {kind: text, source: data/sources/shakespeare.json, valid_fraction: 0.045, test_fraction: 0.1}

lm:
  models:
    shakespeare_lstm: &shakespeare
      dataset: shakespeare
      embedding_size: 48
      softmax_fraction: 1.0
      training: &shakespeare_training {steps: 440, batch_size: 32, learning_rate: 0.032, weight_decay: 0.1, validations: 1}
    shakespeare_rnn:
      <<: *shakespeare
      cell: rnn
      training: {<<: *shakespeare_training, steps: 890, learning_rate: 0.016}
    shakespeare_gru:
      <<: *shakespeare
      cell: gru
      training: {<<: *shakespeare_training, steps: 420}
    shakespeare_transformer:
      <<: *shakespeare
      cell: transformer
      layers: 2
      hidden_size: 48
      context_length: 32
      training: {<<: *shakespeare_training, steps: 610}

    songci_lstm: &songci
      dataset: songci
      clause_embeddings: false
      embedding_size: 64
      hidden_size: 96
      training: &songci_training {steps: 410, learning_rate: 0.032, weight_decay: 0.1, validations: 1}
    songci_rnn:
      <<: *songci
      cell: rnn
      training: {<<: *songci_training, steps: 450, learning_rate: 0.016}
    songci_gru:
      <<: *songci
      cell: gru
      training: {<<: *songci_training, steps: 290}
    songci_transformer:
      <<: *songci
      cell: transformer
      layers: 2
      hidden_size: 48
      training: {<<: *songci_training, steps: 310}
