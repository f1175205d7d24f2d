"""Both papers' equations, written out plainly in float64. Nothing here comes from the package."""

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist

MU = np.array([0.5555, 0.6449, 0.0002, 0.0063])
SIGMA = np.array(
    [
        [0.0231, -0.0010, 0.0001, -0.0002],
        [-0.0010, 0.0246, -0.0000, 0.0000],
        [0.0001, -0.0000, 0.0115, 0.0003],
        [-0.0002, 0.0000, 0.0003, 0.0080],
    ]
)


def stretched(values):
    span = np.ptp(values)
    return (values - values.min()) / span if span > 1e-9 * values.max() else values * 0


def lab_bins(lab):
    """Section 4.1 of FASA: each pixel's bin, and every bin's colour."""
    low, span = lab.min(axis=(0, 1)), np.ptp(lab, axis=(0, 1))
    steps = np.minimum((lab - low) / np.maximum(span, 1e-9) * 8, 7).astype(int)
    centers = low + (np.indices((8, 8, 8)).reshape(3, -1).T + 0.5) * span / 8
    return steps @ [64, 8, 1], centers


def common_colors(bins, centers):
    """Give each pixel one of the colours that cover 95% of the image."""
    counts = np.bincount(bins.ravel(), minlength=512)
    kept, covered = [], 0
    for color in sorted(range(512), key=lambda color: -counts[color]):
        if covered < 0.95 * bins.size:
            kept.append(color)
            covered += counts[color]
    kept = np.sort(kept)
    nearest = cdist(centers, centers[kept]).round(6).argmin(axis=1)
    return nearest[bins], centers[kept]


def fasa(labels, colors):
    """Eq. 2-12 of FASA, with Eq. 2 and 11 summed over pixels."""
    height, width = labels.shape
    y, x = np.indices(labels.shape).reshape(2, -1)
    distances = cdist(colors, colors)
    weights = np.exp(-(distances**2) / (2 * 16**2))
    probability, contrast = np.zeros((2, len(colors)))
    for k in range(len(colors)):
        w = weights[k, labels.ravel()]
        m_x, m_y = w @ x / w.sum(), w @ y / w.sum()
        v_x, v_y = w @ (x - m_x) ** 2 / w.sum(), w @ (y - m_y) ** 2 / w.sum()
        g = np.array([np.sqrt(12 * v_x), np.sqrt(12 * v_y), m_x - width / 2, m_y - height / 2])
        offset = g / [width, height, width, height] - MU
        scale = (2 * np.pi) ** 2 * np.sqrt(np.linalg.det(SIGMA))
        probability[k] = np.exp(-offset @ np.linalg.solve(SIGMA, offset) / 2) / scale
        contrast[k] = distances[k, labels.ravel()].sum()
    return stretched(weights @ (probability * contrast) / weights.sum(axis=1))[labels]


def surroundedness(lab):
    """Boolean maps: flood each threshold of each channel of (3, H, W) Lab from the border."""
    total = np.zeros(lab.shape, int)
    for channel, plane in enumerate(lab):
        span = max(np.ptp(plane) + 1 / 8, 8)
        levels = ndimage.median_filter(
            np.floor((plane - plane.min()) * 32 / span), 3, mode="nearest"
        )
        for threshold in range(31):
            for boolean_map in (levels > threshold, levels <= threshold):
                regions, _ = ndimage.label(boolean_map)
                border = np.concatenate([regions[0], regions[-1], regions[:, 0], regions[:, -1]])
                total[channel] += boolean_map & ~np.isin(regions, border)
    return total


def touching(labels):
    joined = np.zeros((labels.max() + 1,) * 2, bool)
    joined[labels[1:], labels[:-1]] = joined[labels[:, 1:], labels[:, :-1]] = True
    return (joined | joined.T) & ~np.eye(len(joined), dtype=bool)


def shortest_paths(lengths):
    paths = lengths.copy()
    np.fill_diagonal(paths, 0)
    for via in range(len(paths)):
        paths = np.minimum(paths, paths[:, via, None] + paths[via])
    return paths


def fusion(lab, labels):
    """Eq. 1-9 of the fusion paper, on superpixels numbered without gaps."""
    nodes = np.arange(labels.max() + 1)
    colors = np.column_stack([ndimage.mean(plane, labels, nodes) for plane in lab])
    distances, adjacent = cdist(colors, colors), touching(labels)
    border = np.isin(nodes, [*labels[0], *labels[-1], *labels[:, 0], *labels[:, -1]])
    joined = (adjacent | np.outer(border, border)).astype(float)
    edges = (joined + joined @ joined > 0) & ~np.eye(len(nodes), dtype=bool)
    w = np.zeros(edges.shape)
    w[edges] = np.exp(-stretched(distances[edges]) / 0.1)

    def rank(y):
        return stretched(np.linalg.solve(np.diag(w.sum(axis=1)) - 0.99 * w, y))

    def seeds(values, mean):
        return np.select([values >= 2 * mean, values >= mean], [1, 0.5])

    s_p = ndimage.mean(surroundedness(lab).sum(axis=0), labels, nodes)
    foreground = rank(seeds(s_p, s_p.mean()))
    d_c = np.linalg.norm(colors - colors[border].mean(axis=0), axis=1)
    background = 1 - rank(seeds(d_c, d_c[border].mean()) * border)
    combined = rank((foreground > foreground.mean()) | (background > background.mean()))
    d_g = shortest_paths(np.where(adjacent, distances, np.inf))
    return stretched(np.exp(-(d_g**2) / (2 * distances[adjacent].std() ** 2)) @ combined)
