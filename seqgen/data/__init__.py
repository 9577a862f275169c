"""What models and their stored files need: examples, tokenizers, vocabularies and image formats."""
