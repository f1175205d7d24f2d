"""The steps of `semantic`, written out densely in float64 with numbers of their own."""

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist
from scipy.special import expit
from scipy.stats import zscore

from tests.literal import stretched


def rate_patches(middle, last, attention, class_cosines, norms):
    """Return the seeds, the ranks, the refitted chances and the confidence."""
    count = len(middle)
    across, identity = round(count**0.5), np.eye(count)
    rows, columns = np.divmod(np.arange(count), across)
    places = (np.column_stack([columns, rows]) + 0.5) / across
    on_border = np.isin(columns, (0, across - 1)) + 0.88 * (rows == 0) + 0.66 * (rows == across - 1)

    similarity = 0.2 * middle @ middle.T + 0.8 * last @ last.T
    alike = np.exp((similarity - 1) / 0.105)
    alike /= alike.sum(axis=1, keepdims=True)
    signs = np.array([np.log(attention[0]), *class_cosines, *np.log(norms)])
    variances = (alike * cdist(alike @ places, places, "sqeuclidean")).sum(axis=1)
    seeds = (
        [0.58, -0.31, 0.26, 0.41, -0.48] @ zscore(signs @ alike.T, axis=1)
        - 2.6 * np.sqrt(across * alike @ on_border + 0.001)
        - 16.6 * np.sqrt(variances + 0.03**2)
    )

    weights = np.exp((similarity - 1) / 0.08) * (1 - identity)
    degrees = weights.sum(axis=1)
    system = degrees.mean() * identity + 100 * (np.diag(degrees) - weights)
    ranks = np.linalg.solve(system, seeds)
    ranks = stretched(ranks - ranks.min())

    labels = expit(25 * (ranks - 0.27 - ranks.mean() / 2)) + 0.28 * ranks + 0.09 * zscore(signs[0])
    kernel = 0.6 * middle @ middle.T + 0.4 * last @ last.T
    fitted = kernel @ np.linalg.solve(kernel + 2.5 * identity, labels - labels.mean())
    chances = expit(18 * (stretched(fitted) - 0.58))
    gap = np.average(seeds, weights=chances) - np.average(seeds, weights=1 - chances)
    across_outline = np.average(middle @ middle.T, weights=np.outer(chances, 1 - chances))
    confidence = expit(0.77 * gap - 13.64 * across_outline + 3.52 * chances.mean() - 3.36)
    return seeds - seeds.mean(), ranks, chances, confidence


def outline(chances, positions, appearance, touching):
    """Return the saliency of superpixels, given as the rows of the last three."""
    across = round(len(chances) ** 0.5)
    grid, places = chances.reshape(across, across), positions.T[::-1] * across - 0.5
    coarse = ndimage.map_coordinates(grid, places, order=1, mode="nearest")
    looks = appearance * [5, 4.75, 4.75, 1.75, 1.75]
    near_and_alike = np.hstack([looks, positions / 0.107])
    votes = np.exp(-cdist(near_and_alike, near_and_alike))
    voted = 0.37 * coarse + 0.63 * votes @ coarse / votes.sum(axis=1)
    weights = touching * (np.exp(-cdist(looks, looks)) + 0.002)
    laplacian = np.diag(weights.sum(axis=1)) - weights
    smoothed = np.linalg.solve(np.eye(len(voted)) + 12 * laplacian, voted)
    return stretched(expit(32 * (stretched(smoothed) - 0.62)))
