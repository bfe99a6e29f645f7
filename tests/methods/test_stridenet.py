import helpers
import numpy as np

from gaitprint import Walk, load_method


def test_embedding_weights_start_and_end_of_walk_equally():
    first, last = helpers.make_walk(0), helpers.make_walk(1)
    concatenated = Walk.from_silhouettes(np.concatenate([first.silhouettes, last.silhouettes]))
    embedding, *part_embeddings = load_method().encode([concatenated, first, last])
    first_similarity, last_similarity = part_embeddings @ embedding
    assert abs(first_similarity - last_similarity) < 0.1
    assert last_similarity > part_embeddings[0] @ part_embeddings[1] + 0.05
