import numpy as np
import pyarrow as pa

from textray.jobs import Embedding
from textray.vectors import word2vec


def test_the_end_of_a_text_with_many_rare_words_is_learned_from(tmp_path):
    rng = np.random.default_rng(0)
    rare = [[f"once{i}_{j}" for j in range(100)] for i in range(1200)]
    common = rng.integers(0, 1000, (1200, 20)).astype(str).tolist()
    last = [[f"late{i}" for i in rng.integers(0, 50, 20)] for _ in range(200)]
    lines = [a + b for a, b in zip(rare, common, strict=True)] + last
    tokens = pa.array(lines, pa.large_list(pa.large_string()))

    vectors = word2vec.train([tokens], Embedding(dimensions=16, epochs=2), 1, tmp_path)
    late = vectors.matrix[[word.startswith("late") for word in vectors.words]]
    assert len(late) == 50
    assert np.abs(late).max(axis=1).min() > 1 / 16  # beyond any starting value
