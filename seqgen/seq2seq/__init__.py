"""An encoder-decoder, with and without attention, that translates texts and captions images."""
