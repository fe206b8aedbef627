"""method.md, computed plainly in float64 on stored activations. Nothing here comes from the product."""

import itertools

import numpy as np
import scipy.ndimage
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


def view(image, name, level, fill="mirror"):
    """(3, H, W) in 0…1, by SciPy."""
    edge = {
        "mode": {"mirror": "reflect", "wrap": "grid-wrap", "grey": "grid-constant"}[fill],
        "cval": 128 / 255,
        "order": 1,
    }
    if name in ("shift", "shift-y"):
        return scipy.ndimage.shift(image, (0, 0, level) if name == "shift" else (0, level, 0), **edge)
    if name == "rotate":
        return scipy.ndimage.rotate(image, level, (2, 1), reshape=False, **edge)
    if name == "scale":
        centre = (np.array(image.shape[1:]) - 1) / 2
        image = view(image, "blur", (1 / level - 1) / 2) if level < 1 else image
        return np.array(
            [
                scipy.ndimage.affine_transform(plane, np.eye(2) / level, centre - centre / level, **edge)
                for plane in image
            ]
        )
    if name == "blur":
        return scipy.ndimage.gaussian_filter(image, (0, level, level), mode="reflect", truncate=4)
    if name == "contrast":
        return (image.mean() + level * (image - image.mean())).clip(0, 1)
    return {"flip": image[:, :, ::-1], "grey": np.array([np.tensordot([0.299, 0.587, 0.114], image, 1)] * 3)}[name]


def tolerance(originals, views, groups):
    """same, different, tolerance, ci_low, ci_high, identified and geometry, from (N, D) features."""
    count = len(originals)
    r = np.corrcoef(np.vstack([originals, views]))
    pairs = [(i, j) for i, j in itertools.permutations(range(count), 2) if groups[i] == groups[j]]

    def without(out):
        same = np.mean([r[count + i, i] for i in range(count) if i != out])
        different = np.mean([r[count + i, j] for i, j in pairs if out not in (i, j)])
        return same, different, (same - different) / (1 - different)

    half = scipy.stats.t.ppf(0.975, count - 1) * np.sqrt((count - 1) * np.var([without(i)[2] for i in range(count)]))
    won = [
        np.mean([(np.sign(r[count + i, i] - r[count + i, j]) + 1) / 2 for k, j in pairs if k == i])
        for i in range(count)
    ]
    geometry = np.corrcoef([[r[i, j], r[count + i, count + j]] for i, j in pairs], rowvar=False)[0, 1]
    value = without(None)[2]
    return *without(None), value - half, min(1, value + half), np.mean(won), geometry
