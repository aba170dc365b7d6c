"""Embeddings, the SWAP network and the default ansatz, as circuits of standard gates.

The default parameter names sort as bits (``x``), embedding weights, SWAP angles and ansatz
weights, so a composed circuit binds a flat array in that order.
"""

from .ansatz import default_ansatz
from .embeddings import (
    Embedding,
    EmbeddingLike,
    PhaseEmbedding,
    QRACEmbedding,
    as_embedding,
    make_embedding,
)
from .repeated import RepeatedEmbedding
from .swap_network import SwapNetwork, even_spread_angles, swap_pairs

__all__ = [
    "Embedding",
    "EmbeddingLike",
    "PhaseEmbedding",
    "QRACEmbedding",
    "RepeatedEmbedding",
    "SwapNetwork",
    "as_embedding",
    "default_ansatz",
    "even_spread_angles",
    "make_embedding",
    "swap_pairs",
]
