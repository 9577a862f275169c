# The best recipes for Fashion-MNIST, alone: 28×28 with 256 levels, and 16×16 with 4. The first run downloads 30 MB.
run: [pixelcnn/mixture, pixelcnn/small]

datasets:
  fashion: {source: data/sources/fashion.json, valid_images: 5000}
  fashion16: {source: data/sources/fashion.json, valid_images: 5000}

pixelcnn:
  models:
    mixture:
      channels: 48
      blocks: 14
      components: 6
      training: {steps: 12000, batch_size: 16, learning_rate: 0.01, weight_decay: 0.05, valid_examples: 500}
    small:
      dataset: fashion16
      channels: 48
      blocks: 12
      head: softmax
      training: {steps: 4500, batch_size: 32, learning_rate: 0.01, weight_decay: 0.1, valid_examples: 500}
