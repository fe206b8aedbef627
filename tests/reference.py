"""method.md, computed plainly in float64 on stored activations. Nothing here comes from the product."""

import itertools

import numpy as np
import scipy.stats
import torch
from PIL import Image

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def pixels(paths, size, mean=IMAGENET[0], std=IMAGENET[1], resample=Image.Resampling.BILINEAR):
    images = np.stack([np.asarray(Image.open(path).convert("RGB").resize(size[::-1], resample)) for path in paths])
    return torch.tensor((images / 255 - mean) / std).permute(0, 3, 1, 2)


def features(activation, kind, leading=0, token_norm=True):
    values = np.asarray(activation, np.float64)
    if values.ndim == 2:
        return values
    if values.ndim == 4:
        return values.mean((2, 3)) if kind == "pooled" else values.reshape(len(values), -1)
    if token_norm:
        values = (values - values.mean(2, keepdims=True)) / (values.std(2, keepdims=True) + 1e-6)
    patches = values[:, leading:]
    return {"pooled": patches.mean(1), "raw": patches.reshape(len(values), -1), "cls": values[:, 0]}[kind]


def variance(activation, leading=0):
    values = np.asarray(activation, np.float64)
    return (values.var((2, 3), ddof=1) if values.ndim == 4 else values[:, leading:].var(1, ddof=1)).mean()


def category_matrix(matrix, labels, names):
    def mean(a, b):
        cells = itertools.product(range(len(labels)), repeat=2)
        return np.mean([matrix[i, j] for i, j in cells if i != j and (labels[i], labels[j]) == (a, b)] or [np.nan])

    return np.array([[mean(a, b) for b in names] for a in names])


def pairs(matrix, labels):
    names = sorted(name for name in set(labels) if list(labels).count(name) > 1)
    means = category_matrix(matrix, labels, names)
    return {
        (a, b): (means[a, a] + means[b, b]) / 2 - means[a, b] for a, b in itertools.combinations(range(len(names)), 2)
    }


def invariance(matrix, labels):
    """The mean, sem, ci_low and ci_high."""
    values = pairs(matrix, labels)
    count = max(b for _, b in values) + 1
    mean, sem = np.mean(list(values.values())), np.std(list(values.values())) / np.sqrt(len(values))
    if count < 3:
        return mean, sem, np.nan, np.nan
    theta = [np.mean([value for pair, value in values.items() if k not in pair]) for k in range(count)]
    half = scipy.stats.t.ppf(0.975, count - 1) * np.sqrt((count - 1) * np.var(theta))
    return mean, sem, mean - half, mean + half


def cka(x, y):
    """Song et al.'s unbiased HSIC, as their paper writes it."""

    def hsic(a, b):
        n, k, m = len(a), a @ a.T, b @ b.T
        np.fill_diagonal(k, 0)
        np.fill_diagonal(m, 0)
        return (np.trace(k @ m) + k.sum() * m.sum() / ((n - 1) * (n - 2)) - 2 * (k @ m).sum() / (n - 2)) / (n * (n - 3))

    return hsic(x, y) / np.sqrt(hsic(x, x) * hsic(y, y))
