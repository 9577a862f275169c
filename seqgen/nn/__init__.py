"""Layers that read like their equations: recurrent cells, attention, dropout and the output softmax."""
