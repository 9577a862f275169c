# Colour, alone: patches of seven photographs that scikit-image ships. Five train, one validates and one tests.
run: [pixelcnn/mixture]

datasets:
  photos: {kind: images, source: data/sources/photos.json, size: 24, patches: 2000}

pixelcnn:
  models:
    mixture:
      dataset: photos
      channels: 32
      blocks: 6
      components: 4
      training: {steps: 2000, batch_size: 16, learning_rate: 0.01, valid_examples: 200}
