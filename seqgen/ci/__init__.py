"""The rules of ci (词), the Chinese lyric poetry of the Song dynasty. This package imports neither a model nor torch.

A ci is written to a tune, whose form fixes the length of each clause, the tone of most characters and the rhymes.
"""
