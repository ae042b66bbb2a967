"""Losses as loops written from their formulas, and what it takes to compare with them."""

import itertools

import torch

KINDS = ["shared", "per_image", "weighted", "sparse"]


def unit(vector):
    return vector / vector.norm()


def patches_of(side):
    return [(n, i, side.features[n, i]) for n, i in side.valid.nonzero().tolist()]


def weight_of(pairs, n, i, j):
    matrix = pairs.matrix.to_dense()
    return float((matrix[n] if matrix.dim() == 3 else matrix)[i, j])


def assert_same(loss, expected, pairs):
    inputs = (pairs.anchor.features, pairs.target.features)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(torch.autograd.grad(loss, inputs), torch.autograd.grad(expected, inputs))


def spectral_loop(pairs, negatives, mu, normalize, exclude_positives):
    radius = mu**0.5
    embed = {"sphere": lambda z: radius * unit(z), "ball": lambda z: z * min(1, radius / z.norm()), "none": lambda z: z}
    attraction, total, squares = 0, 0, []
    for (n, i, a), (m, j, b) in itertools.product(patches_of(pairs.anchor), patches_of(pairs.target)):
        dot = embed[normalize](a) @ embed[normalize](b)
        weight = weight_of(pairs, n, i, j) if n == m else 0
        attraction, total = attraction + weight * dot, total + weight
        if (n == m or negatives == "batch") and not (exclude_positives and weight):
            squares.append(dot**2)
    return (-2 * attraction / total + sum(squares) / len(squares)) / mu


def infonce_loop(pairs, negatives, temperature):
    per_image = {}
    for n, i, a in patches_of(pairs.anchor):
        scores = {(m, j): torch.exp(unit(a) @ unit(b) / temperature) for m, j, b in patches_of(pairs.target)}
        row = {j: weight_of(pairs, n, i, j) for m, j in scores if m == n}
        if any(row.values()):
            positive = sum(weight / max(row.values()) * scores[n, j] for j, weight in row.items())
            everything = sum(score for (m, _), score in scores.items() if m == n or negatives == "batch")
            per_image.setdefault(n, []).append(-torch.log(positive / everything))
    return sum(sum(rows) / len(rows) for rows in per_image.values()) / len(per_image)


def mse_loop(pairs):
    total = 0
    for image in range(len(pairs.anchor.valid)):
        terms = [
            (weight_of(pairs, n, i, j), (unit(a) - unit(b)).square().sum() - 2)
            for (n, i, a), (m, j, b) in itertools.product(patches_of(pairs.anchor), patches_of(pairs.target))
            if n == m == image and weight_of(pairs, n, i, j)
        ]
        if terms:
            total = total + sum(weight * value for weight, value in terms) / sum(weight for weight, _ in terms)
    return total / len(pairs.anchor.valid)


def built(loss, dim=4):
    loss.build(dim)
    return loss.double()
