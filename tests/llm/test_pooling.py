import numpy as np
import torch

from pidlr.llm.pooling import mean_pool_states
from tests.synthetic import make_tiny_model


def test_mean_pooling_excludes_prefix_and_padding():
    decoder = make_tiny_model().get_decoder()
    rng = np.random.default_rng(0)
    texts = [rng.integers(448, size=length) for length in (3, 9, 1, 5, 4)]
    expected = [
        decoder(torch.tensor([[7, *ids]])).last_hidden_state[0, 1:].mean(0) for ids in texts
    ]
    torch.testing.assert_close(
        mean_pool_states(decoder, texts, 16, np.array([7])), torch.stack(expected)
    )
