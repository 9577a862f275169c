"""PixelCNN: images, one pixel at a time."""
