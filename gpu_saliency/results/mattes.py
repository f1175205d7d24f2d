"""Cutouts: the pixels inside a mask, with a hard edge or a soft one.

A soft edge comes from alpha matting. Near the mask's edge, each pixel is modelled as a mixture of
the local subject and background colours, and projecting it on the axis between them gives an alpha.
That is averaged with the blurred mask by inverse variance, so the mask decides wherever the two
colours are hard to tell apart, or no mixture of them explains the pixel. Where the edge is more
blurred than that band is wide, the same is done again with a wider band.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.io.encoders import to_pillow
from gpu_saliency.results.band import Band, Floats, Indices, cell_side
from gpu_saliency.results.crops import Box
from gpu_saliency.results.drawing import Pixels

Mask = NDArray[np.bool_]

# A pixel's weight in the local colours, by its cell: on the edge, next to it, or outside the band.
_SAMPLE_WEIGHTS = np.array([0.003, 0.05, 1], np.float32)
# A colour covariance is regularised: its diagonal gains a constant and a fraction of its trace.
_NOISE_VARIANCE, _TRACE_FRACTION = 6, 0.03
_MASK_VARIANCE = 0.25  # of the mask as an estimate of alpha, on the edge itself
_RESIDUAL_WEIGHT = 0.5  # A pixel that no mixture explains adds this much of its error as variance.
# A colour within this many standard deviations of its side's mean is texture, and not a mixture.
_TEXTURE_DEVIATIONS = 0.8
_MAX_TEXTURE = 0.35  # Texture covers at most this much of the axis from either end.
_ALPHA_SNAP = 0.02  # An alpha this close to 0 or 1 is noise, and is rounded to it.
_TRANSLUCENT = 0.9  # An input's pixel is translucent below this fraction of the subject's opacity.
# An edge is blurred beyond the band if no half cell across it takes this much of its contrast.
_PROFILE_STEPS, _SHARP_STEP = np.arange(-3, 3.5, 0.5, dtype=np.float32), 0.28
_LEAST_BLURRED = 0.05  # Less than this fraction of an edge looks blurred by chance.
_WIDENINGS = 3  # The band's width is doubled at most this often.
# Far from the edge the mask says little, so a widened band counts only where colours settle alpha.
_WIDE_COLOR_VARIANCE = 0.02
_CHUNK_PIXELS = 2**14  # Edge pixels are unmixed in chunks that fit the processor's cache.
_PAIRS = np.triu_indices(3)  # the six distinct entries of a symmetric 3x3 matrix
_WORD = np.dtype("<u4")  # an RGBA pixel as one integer, which is faster to move than four bytes


class _ColorModel(NamedTuple):
    """The local colours on both sides of the edge. The first three fields are RGB vectors."""

    background: Floats  # its mean colour
    contrast: Floats  # the subject's mean colour minus the background's
    axis: Floats  # Projected on this, the background's mean is at 0 and the subject's at 1.
    low: Floats  # A projection below this is pure background.
    high: Floats  # A projection above this is pure subject.
    color_variance: Floats  # of alpha as estimated from a projection
    mask_variance: Floats  # of alpha as estimated from the mask
    has_background: Floats  # 0 where everything nearby outside the mask is already transparent

    @classmethod
    def from_rows(cls, rows: Floats) -> "_ColorModel":
        return cls(rows[:3], rows[3:6], rows[6:9], *rows[9:])


def hard_cutout(image: Pixels, mask: Mask) -> Pixels:
    """Return the pixels inside the mask as RGBA. The others are transparent black.

    Examples
    --------
    >>> hard_cutout(np.full((1, 2, 1), 9, np.uint8), np.array([[False, True]])).tolist()
    [[[0, 0, 0, 0], [9, 9, 9, 255]]]
    """
    image, keep = _to_color(image), mask.ravel()
    words = np.zeros(mask.size, _WORD)
    if image.shape[2] == 4:
        np.copyto(words, image.view(_WORD).ravel(), where=keep & (image[..., 3].ravel() > 0))
    else:
        # Read each RGB pixel as 4 bytes. The fourth is the next pixel's red: overwrite it with 255.
        overlapping = np.ndarray(mask.size - 1, _WORD, image, strides=(3,))
        np.bitwise_or(overlapping, np.uint32(0xFF000000), out=words[:-1], where=keep[:-1])
        words[-1:].view(np.uint8)[:] = np.append(image[-1, -1], np.uint8(255)) * keep[-1]
    return words.view(np.uint8).reshape(*mask.shape, 4)


def soft_cutout(image: Pixels, mask: Mask) -> Pixels:
    """Return an RGBA cutout with a soft edge, from which the background's colour is removed.

    Examples
    --------
    >>> image = np.zeros((40, 40, 3), np.uint8)
    >>> image[:, :20], image[:, 20], image[:, 21:] = (200, 0, 0), (100, 100, 0), (0, 200, 0)
    >>> soft_cutout(image, image[..., 0] > 0)[0, 19:22].tolist()
    [[200, 0, 0, 255], [197, 3, 0, 131], [0, 0, 0, 0]]
    """
    image = _to_color(image)
    if image.shape[2] == 4:
        mask = _with_translucent_parts(mask, image[..., 3])
    mask = np.ascontiguousarray(mask)
    cutout = hard_cutout(image, mask)
    band = Band(mask, cell_side(mask.size))
    _unmix_band(image, mask, band, cutout)
    for _ in range(_WIDENINGS):
        if (blurred := _blurred_places(image, band)) is None:
            break
        band = Band(mask, 2 * band.side, blurred)
        _unmix_band(image, mask, band, cutout, _WIDE_COLOR_VARIANCE)
    return cutout


def matte_cutout(image: Pixels, matte: Pixels) -> Pixels:
    """Return an RGBA cutout whose alpha is a given matte, without the background's colour.

    Examples
    --------
    >>> image = np.array([[(200, 0, 0)] * 9 + [(80, 120, 0)] + [(0, 200, 0)] * 9], np.uint8)
    >>> matte_cutout(image, np.array([[255] * 9 + [102] + [0] * 9], np.uint8))[0, 8:11].tolist()
    [[200, 0, 0, 255], [200, 0, 0, 102], [0, 0, 0, 0]]
    """
    from scipy import ndimage

    image = _to_color(image)
    cutout = hard_cutout(image, matte > 0)
    # The matte includes the image's own opacity, which mixes no background into a pixel.
    opacity = image[..., 3] if image.shape[2] == 4 else np.broadcast_to(np.uint8(255), matte.shape)
    step = cell_side(matte.size)
    grid = np.s_[::step, ::step]
    shares, local_colors = matte[grid] / np.maximum(opacity[grid], 1), []
    for purity in (shares, 1 - shares):  # the subject's, and then the background's
        is_mixed = purity < purity.max() - _ALPHA_SNAP
        nearest = ndimage.distance_transform_edt(is_mixed, None, False, True)
        colors = image[grid][*nearest, :3].astype(np.float32)
        local_colors.append(ndimage.uniform_filter(colors, 3, axes=(0, 1)))
    mixed = np.flatnonzero((matte > 0) & (matte < opacity))
    for start in range(0, mixed.size, _CHUNK_PIXELS):
        indices = mixed[start : start + _CHUNK_PIXELS]
        planes, (rows, columns) = _planes(image, indices), np.divmod(indices, matte.shape[1])
        subject, background = (one[rows // step, columns // step].T for one in local_colors)
        alpha = matte[rows, columns] / planes[3]
        cutout.view(_WORD).put(indices, _unmixed(planes, alpha, background, subject - background))
    return cutout


def _blurred_places(image: Pixels, band: Band) -> Indices | None:
    """Return the rows and columns at which the edge is too blurred for the band to hold it."""
    rows, columns = places = band.crossings(_PROFILE_STEPS)
    colors = _planes(image, rows * image.shape[1] + columns)[:3]
    steps, contrast = np.diff(colors, axis=1), colors[:, -1] - colors[:, 0]
    is_blurred = _dot(steps, steps).max(axis=0) < _SHARP_STEP**2 * _dot(contrast, contrast)
    if is_blurred.sum() <= _LEAST_BLURRED * is_blurred.size:
        return None
    return places[:, len(_PROFILE_STEPS) // 2, is_blurred]


def _unmix_band(
    image: Pixels, mask: Mask, band: Band, cutout: Pixels, most_variance: float | None = None
) -> None:
    """Write the band's pixels into the cutout, except where alpha has over `most_variance`."""
    if not band.cells.size:
        return
    words, models = cutout.view(_WORD).ravel(), _fit_color_models(image, mask, band)
    count = max(1, _CHUNK_PIXELS // band.side**2)
    for start in range(0, band.cells.size, count):
        part = slice(start, start + count)
        around = band.pixels(band.cells[part], np.arange(-1, band.side + 1))
        inside = around[1:-1, 1:-1]
        model, planes = (
            _ColorModel.from_rows(band.interpolate(models, part)),
            _planes(image, inside),
        )
        alpha = _estimate_alpha(planes, mask.take(around), model)
        unmixed = _unmixed(planes, alpha, model.background, model.contrast)
        if most_variance is not None:
            np.copyto(unmixed, words.take(inside), where=model.color_variance > most_variance)
        # A partial cell repeats its last pixel's index. In reverse, the real pixel is written last.
        words.put(inside[::-1, ::-1], unmixed[::-1, ::-1])


def visible_box(cutout: Pixels) -> Box:
    """Return the window without the transparent margins, or all of an empty cutout."""
    return to_pillow(cutout).getbbox() or (0, 0, cutout.shape[1], cutout.shape[0])


def _to_color(image: Pixels) -> Pixels:
    """Return contiguous RGB or RGBA."""
    if (channels := image.shape[2]) > 2:
        return np.ascontiguousarray(image)
    return np.asarray(to_pillow(image).convert("RGB" if channels == 1 else "RGBA"))


def _with_translucent_parts(mask: Mask, opacity: Pixels) -> Mask:
    """Add to the mask the input's translucent pixels that connect to it, such as a shadow."""
    visible = opacity > 0
    faint = visible & (opacity < _TRANSLUCENT * (opacity * mask).max())
    if faint.any():
        from scipy import ndimage

        labels, count = ndimage.label(faint | mask, np.ones((3, 3)))
        touches = np.zeros(count + 1, bool)
        touches[labels[mask]] = True
        mask = touches[labels]
    return mask & visible


def _planes(image: Pixels, indices: Indices) -> Floats:
    """Return the pixels at flat indices as RGBA floats, of shape (4, *indices.shape)."""
    pixels = image.reshape(-1, image.shape[2]).take(indices, axis=0)
    planes = np.full((4, *indices.shape), 255, np.float32)
    planes[: image.shape[2]] = np.moveaxis(pixels, -1, 0)
    return planes


def _fit_color_models(image: Pixels, mask: Mask, band: Band) -> Floats:
    """Return the fields of a `_ColorModel` as rows, with a column for each corner of the band."""
    step = max(1, band.side // 3)  # About 3x3 pixels are sampled in each cell.
    indices = band.pixels(band.sampled, np.arange(step // 2, band.side, step))
    indices = indices.reshape(-1, band.sampled.size)
    planes, in_mask = _planes(image, indices), mask.take(indices)
    colors = planes[:3] - 128  # Centring keeps the second moments accurate in float32.
    weights = (planes[3] > 0) * _SAMPLE_WEIGHTS[band.edge_distances()]
    powers = np.concatenate([np.ones_like(colors[:1]), colors, _pair_products(colors)])
    sums = np.einsum("spn,kpn->skn", np.stack([weights * in_mask, weights * ~in_mask]), powers)
    sums = band.pool(sums.reshape(-1, band.sampled.size)).reshape(2, len(powers), -1)

    # On the first axis, 0 is the subject and 1 the background.
    totals, moments = sums[:, 0], sums / np.maximum(sums[:, :1], 1e-12)
    means = moments[:, 1:4]
    covariances = moments[:, 4:] - np.stack([_pair_products(mean) for mean in means])
    contrast = means[0] - means[1]
    # Fisher's linear discriminant ignores directions in which both sides vary, such as shading.
    axis = _solve_regularised(covariances.mean(axis=0), contrast)
    separation = np.maximum((axis * contrast).sum(axis=0), 1e-3)
    axis /= separation
    twice_off_diagonal = np.where(np.equal(*_PAIRS), 1, 2).astype(np.float32)[:, None]
    variances = (covariances * _pair_products(axis) * twice_off_diagonal).sum(axis=1)
    textures = np.minimum(_TEXTURE_DEVIATIONS * np.sqrt(np.abs(variances)), _MAX_TEXTURE)
    mask_variance = _MASK_VARIANCE * band.closeness() * (totals > 0).all(axis=0)
    scalars = [textures[1], 1 - textures[0], 1 / separation, mask_variance, totals[1] > 0]
    return np.vstack([means[1] + 128, contrast, axis, *scalars], dtype=np.float32)


def _pair_products(vectors: Floats) -> Floats:
    return vectors[_PAIRS[0]] * vectors[_PAIRS[1]]


def _solve_regularised(covariance: Floats, target: Floats) -> Floats:
    """Solve many symmetric 3x3 systems, given by their six entries, by Cramer's rule."""
    a, b, c, d, e, f = covariance
    floor = _NOISE_VARIANCE + _TRACE_FRACTION * (a + d + f)
    a, d, f = a + floor, d + floor, f + floor
    xy, xz, yz = c * e - b * f, b * e - c * d, b * c - a * e
    adjugate = np.array([[d * f - e * e, xy, xz], [xy, a * f - c * c, yz], [xz, yz, a * d - b * b]])
    solution: Floats = (adjugate * target).sum(axis=1) / (a * adjugate[0, 0] + b * xy + c * xz)
    return solution


def _estimate_alpha(planes: Floats, padded_mask: Mask, model: _ColorModel) -> Floats:
    """`padded_mask` extends one pixel beyond each cell, for a 3x3 binomial blur."""
    in_mask, counts = padded_mask[1:-1, 1:-1], padded_mask.view(np.uint8)
    counts = counts[:-2] + 2 * counts[1:-1] + counts[2:]
    mask_alpha = (counts[:, :-2] + 2 * counts[:, 1:-1] + counts[:, 2:]) * np.float32(1 / 16)

    offset = planes[:3] - model.background
    projection = _dot(offset, model.axis)
    color_alpha = np.clip((projection - model.low) / (model.high - model.low), 0, 1)
    residual = offset - np.clip(projection, 0, 1) * model.contrast
    error = _dot(residual, residual) / (_dot(model.contrast, model.contrast) + 1)
    # A masked pixel that projects beyond the subject's colour is subject, however odd its colour.
    error *= ~in_mask | (projection < 1)
    total_variance = model.mask_variance + model.color_variance + _RESIDUAL_WEIGHT * error
    alpha: Floats = mask_alpha + model.mask_variance / total_variance * (color_alpha - mask_alpha)
    alpha = np.clip((alpha - _ALPHA_SNAP) / (1 - 2 * _ALPHA_SNAP), 0, 1)
    np.copyto(alpha, in_mask, where=model.has_background == 0)
    return alpha


def _unmixed(
    planes: Floats, alpha: Floats, background: Floats, contrast: Floats
) -> NDArray[np.uint32]:
    """Return the subject's colour and opacity at each pixel, packed as RGBA words."""
    # Find the least change to the two local colours that makes their mixture equal the pixel.
    share = alpha / (alpha * alpha + (1 - alpha) ** 2)
    colors = background + contrast * (1 - share * alpha) + share * (planes[:3] - background)
    np.clip(colors, 0, 255, out=planes[:3])
    planes[3] *= alpha
    red, green, blue, opacity = (planes + 0.5).astype(np.int32).view(np.uint32)
    words: NDArray[np.uint32] = (red | green << 8 | blue << 16 | opacity << 24) * (opacity > 0)
    return words


def _dot(one: Floats, other: Floats) -> Floats:
    products: Floats = np.einsum("c...,c...->...", one, other)
    return products
