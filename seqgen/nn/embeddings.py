"""Optional inputs of a language model, which are added to each token's embedding. Each has a state, as a layer does."""

import torch
from torch import Tensor, nn

from seqgen.data.texts import Corpus
from seqgen.data.vocabulary import Vocabulary
from seqgen.nn.state import State

EMBEDDING_STD = 0.02  # initially
CLAUSE_COUNT = 48  # later clauses share the last embedding
CLAUSE_POSITION_COUNT = 16  # and so do later positions in a clause
NGRAM_BUCKET_COUNT = 16_381  # a prime
NGRAM_HASH_MULTIPLIER = 1_000_003


class ClauseEmbedding(nn.Module):
    """Embeds each token's clause index and its position in that clause, so that the model need not learn to count.

    tokens        begin  a  b  ,  c  d
    clause index    0    0  0  1  1  1
    position        1    2  3  0  1  2
    """

    is_delimiter: Tensor

    def __init__(self, vocabulary: Vocabulary, corpus: Corpus, embedding_size: int) -> None:
        super().__init__()
        self.clause_index = build_embedding(CLAUSE_COUNT, embedding_size)
        self.position = build_embedding(CLAUSE_POSITION_COUNT, embedding_size)
        delimiters = set(corpus.clause_delimiters)
        is_delimiter = [token.strip(" ") in delimiters for token in vocabulary.tokens]
        self.register_buffer("is_delimiter", torch.tensor(is_delimiter), persistent=False)

    def init_state(self, batch_size: int) -> State:
        """The state is the last token's clause index and position, each (batch, 1)."""
        zeros = self.is_delimiter.new_zeros(batch_size, 1, dtype=torch.long)
        return zeros, zeros

    def forward(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        last_clause_index, last_position = state
        is_delimiter = self.is_delimiter[tokens]
        clause_indices = last_clause_index + is_delimiter.cumsum(1)
        steps = last_position + torch.ones_like(tokens).cumsum(1)
        last_delimiter_steps = (steps * is_delimiter).cummax(1).values
        positions = steps - last_delimiter_steps
        clause_vectors = self.clause_index(clause_indices.clamp(max=CLAUSE_COUNT - 1))
        position_vectors = self.position(positions.clamp(max=CLAUSE_POSITION_COUNT - 1))
        return clause_vectors + position_vectors, (clause_indices[:, -1:], positions[:, -1:])


class NgramEmbedding(nn.Module):
    """Embeds the last 2, 3, … `order` tokens at each step, through a hash table, and sums those embeddings.

    A lookup costs almost no arithmetic, and spares the layers from learning the spelling of common words.
    """

    def __init__(self, order: int, embedding_size: int) -> None:
        super().__init__()
        self.order = order
        self.table = build_embedding(NGRAM_BUCKET_COUNT, embedding_size)

    def init_state(self, batch_size: int) -> State:
        """The state is the last `order` - 1 tokens."""
        return (self.table.weight.new_zeros(batch_size, self.order - 1, dtype=torch.long),)

    def forward(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        history = torch.cat([state[0], tokens], 1)
        ngrams = history.unfold(1, self.order, 1)  # (batch, time, order), each ending in the current token
        hashes = [ngrams[..., -1]]
        for length in range(2, self.order + 1):
            hashes.append((hashes[-1] * NGRAM_HASH_MULTIPLIER + ngrams[..., -length]) % NGRAM_BUCKET_COUNT)
        return self.table(torch.stack(hashes[1:])).sum(0), (history[:, 1 - self.order :],)


def build_embedding(count: int, embedding_size: int) -> nn.Embedding:
    embedding = nn.Embedding(count, embedding_size)
    nn.init.normal_(embedding.weight, std=EMBEDDING_STD)
    return embedding
