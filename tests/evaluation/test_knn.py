import math

import numpy as np
import torch
import torch.nn.functional as F

from dclfw.evaluation.knn import Memory
from dclfw.evaluation.patches import rare_first


def test_neighbors_vote_as_in_a_loop():
    keys, values, features = F.normalize(torch.randn(40, 6)), torch.rand(40, 3), torch.randn(6, 4, 5)
    classes = torch.tensor([2, 5, 9])
    predicted = Memory(keys, values, classes, 7, 0.2).predict(features, (4, 5))
    for row, col in np.ndindex(4, 5):
        cosines = [float(F.cosine_similarity(key, features[:, row, col], dim=0)) for key in keys]
        nearest = sorted(range(40), key=cosines.__getitem__)[-7:]
        assert predicted[row, col] == classes[sum(math.exp(cosines[i] / 0.2) * values[i] for i in nearest).argmax()]


def test_the_memory_favors_rare_classes_and_drops_ignored_patches():
    shares = torch.tensor([[1.0, 0]] * 90 + [[0, 1.0]] * 2 + [[0, 0]] * 8)
    orders = [rare_first(shares, np.random.default_rng(seed)).tolist() for seed in range(20)]
    assert all(sorted(order) == list(range(92)) and {90, 91} <= set(order[:10]) for order in orders)
