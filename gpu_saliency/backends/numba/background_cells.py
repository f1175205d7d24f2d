"""Cuts a plain background away, and judges each connected component that remains."""

import itertools
from typing import Any

import numpy as np

from gpu_saliency.backends import background as rules
from gpu_saliency.backends.numba.compiler import inlined, kernel, rows_of
from gpu_saliency.backends.numba.lanes import greater, keep_scalar, lesser
from gpu_saliency.backends.numpy.background import corners_under_horizons
from gpu_saliency.backends.numpy.background_fit import Grid, Surface, inset_of
from gpu_saliency.core.arrays import Array

# Each cell has these flag bits. _UNVISITED marks the cells that `_flood` has yet to label.
_SMOOTH, _STEP, _UNVISITED, _FITS, _FAINT, _BACKGROUND = (1 << bit for bit in range(6))
_PAD = max(rules.EDGE_REACH, 2)  # The grid's edge cells are repeated, to avoid bounds checks.
_OFFSETS = itertools.product(range(-rules.EDGE_REACH, rules.EDGE_REACH + 1), repeat=2)
_BY_DISTANCE = np.array(sorted(((y, x, y * y + x * x) for y, x in _OFFSETS), key=lambda o: o[2]))


def judge(grid: Grid, surface: Surface, cells: Array, scenery: Array) -> int:
    rows, columns = grid.shape
    padded, inner = (rows + 2 * _PAD, columns + 2 * _PAD), np.s_[_PAD:-_PAD, _PAD:-_PAD]
    colors, bends = np.empty((2, padded[0], 3 * padded[1]), np.uint8)
    flags, votes = np.zeros(padded, np.uint8), np.empty(padded, np.int16)
    sums = np.empty(3 * columns * grid.side, np.uint32)
    _average(rows_of(grid.batch, grid.image), grid.window, grid.side, sums, colors)
    _repeat_edges(colors, 3)
    _measure_bends(colors.reshape(-1), colors.shape[1], bends.reshape(-1))
    limits = (
        surface.smooth_bend,
        surface.tolerance,
        rules.BASE_NOISE + surface.misfit,
        rules.GENTLE_SLOPE + 2 * surface.noise,
        inset_of(grid.shape),
    )
    _vote(colors, bends, tuple(map(tuple, surface.coefficients.T.tolist())), limits, flags, votes)
    members = np.empty(flags.size, np.int32)
    _count_votes(flags.reshape(-1), votes.reshape(-1), padded[1], members)
    scores, first = np.zeros(flags.size, np.int8), _PAD * padded[1] + _PAD
    for along, beside in itertools.permutations([(columns, 1), (rows, padded[1])]):
        last = first + (along[0] - 1) * along[1]
        _score_rays(flags.reshape(-1), scores, first, along, beside)
        _score_rays(flags.reshape(-1), scores, last, (along[0], -along[1]), beside)
    flags.reshape(-1)[scores > 0] &= 255 - _BACKGROUND
    _repeat_edges(flags, 1)

    is_background = flags & _BACKGROUND > 0
    solid = ~_any_near(flags & (_SMOOTH | _BACKGROUND) != _SMOOTH, 1, corners=False)
    _repeat_edges(solid.view(np.uint8), 1)
    interior, near = (
        ~_any_near(~is_background, 1)[inner],
        _any_near(is_background, rules.EDGE_REACH)[inner],
    )
    cells[..., 3] = interior * np.uint8(rules.ALL_BACKGROUND)
    flags &= _BACKGROUND
    flags[inner] |= ~interior * np.uint8(_UNVISITED)
    planes = colors.reshape(-1), is_background.reshape(-1), solid.reshape(-1), flags.reshape(-1)
    least = surface.least_threshold, surface.clear_contrast
    _set_thresholds(np.flatnonzero(near & ~interior), *planes, least, cells)
    scenery[:] = 255
    under_horizons = np.array(corners_under_horizons(interior), np.intp)
    return 255 - _judge_components(flags.reshape(-1), under_horizons, members, scenery)


def _any_near(plane: Array, reach: int, corners: bool = True) -> Array:
    """Dilate a padded plane. Flat views are fastest, and what wraps round stays in the padding."""
    source, found = plane.reshape(-1), plane.reshape(-1).copy()
    for stride in 1, plane.shape[1]:
        for step in range(stride, (reach + 1) * stride, stride):
            found[step:] |= source[:-step]
            found[:-step] |= source[step:]
        source = found.copy() if corners else source
    return found.reshape(plane.shape)


@inlined
def distance(one: Array, at: Any, other: Array, other_at: Any) -> Any:
    """Return the largest difference in any channel between the RGB pixels at two byte offsets."""
    most = np.int32(0)
    for channel in range(3):
        difference = np.int32(one[np.uintp(at + channel)]) - other[np.uintp(other_at + channel)]
        most = greater(most, abs(difference))
    return most


@inlined
def level_of(total: Any) -> Any:
    return lesser(greater((total + 2**15) >> 16, 0), 255)


@kernel
def _repeat_edges(plane: Array, depth: int) -> None:
    rows, length = plane.shape
    for y in range(_PAD, rows - _PAD):
        for at in range(depth * _PAD):
            keep_scalar()
            plane[y, at] = plane[y, depth * _PAD + at % depth]
            plane[y, length - 1 - at] = plane[y, length - 1 - depth * _PAD - at % depth]
    for y in range(_PAD):
        for at in range(length):
            keep_scalar()
            plane[y, at], plane[rows - 1 - y, at] = plane[_PAD, at], plane[rows - 1 - _PAD, at]


@kernel
def _average(rgb: Array, window: Any, side: int, sums: Array, colors: Array) -> None:
    left, top, width, height = window
    for row in range(len(colors) - 2 * _PAD):
        down = lesser(side, height - row * side)
        for at in range(len(sums)):
            sums[at] = 0
        for y in range(top + row * side, top + row * side + down):
            line = rgb[y, 3 * left :]
            for at in range(3 * width):
                sums[at] += line[at]
        means = colors[row + _PAD, 3 * _PAD :]
        for column in range(len(sums) // (3 * side)):
            area = down * lesser(side, width - column * side)
            for channel in range(3):
                total = area // 2
                for x in range(column * side, (column + 1) * side):
                    keep_scalar()
                    total += sums[np.uintp(3 * x + channel)]
                means[np.uintp(3 * column + channel)] = np.uint32(total) // np.uint32(area)


@inlined
def _bend(line: Array, at: Any, step: Any) -> Any:
    a, b, c = np.int16(line[at]), np.int16(line[at + step]), np.int16(line[at + step + step])
    d, e = np.int16(line[at + np.uintp(3) * step]), np.int16(line[at + np.uintp(4) * step])
    slope = np.int16(abs(d - b))
    kink = np.int16(abs(b + d - 2 * c) - np.uint16(2 * slope) // np.uint16(5))
    return greater(kink, slope - (3 * (abs(b - a) + abs(e - d)) >> 1))


@kernel
def _measure_bends(colors: Array, pitch: int, bends: Array) -> None:
    """Write each cell's bend by channel. Clipping to 255 matters only where noise makes trust 0."""
    across, middles = colors[2 * pitch - 6 :], bends[2 * pitch :]
    for at in range(len(colors) - 4 * pitch):
        bend = _bend(colors, np.uintp(at), np.uintp(pitch))
        bend = greater(bend, _bend(across, np.uintp(at), np.uintp(3)))
        middles[at] = lesser(greater(bend, 0), 255)


@kernel
def _vote(
    colors: Array, bends: Array, surface: Any, limits: Any, flags: Array, votes: Array
) -> None:
    """Set each cell's flags and vote, as `_background_cells` in numpy/background.py does."""
    most_bend, tolerance, exact, gentle, inset = limits
    rows, columns = len(flags) - 2 * _PAD, flags.shape[1] - 2 * _PAD
    reds, greens, blues = surface
    for row in range(rows):
        y, v = np.uintp(row + _PAD), (2 * row + 1) * 256 // rows - 256
        for column in range(columns):
            keep_scalar()
            u = np.intp(np.uint32((2 * column + 1) * 256) // np.uint32(columns)) - 256
            x, terms = np.uintp(column + _PAD), (256, u, v, u * u >> 8, u * v >> 8, v * v >> 8)
            red, green, blue = (
                _expected(terms, reds),
                _expected(terms, greens),
                _expected(terms, blues),
            )
            color, bend = colors[y, 3 * (column + _PAD) :], bends[y, 3 * (column + _PAD) :]
            offsets = color[0] - red, color[1] - green, color[2] - blue
            error = greater(greater(abs(offsets[0]), abs(offsets[1])), abs(offsets[2]))
            sharpness = greater(greater(bend[0], bend[1]), bend[2])
            is_smooth, fits = sharpness <= most_bend, error <= tolerance
            gain, in_region = offsets[0] + offsets[1] + offsets[2], error <= exact
            if is_smooth and not in_region:
                total, tint = red + green + blue + 3 * 16, 0
                for channel, light in enumerate((red, green, blue)):
                    tint = greater(tint, abs(offsets[channel] * total - (light + 16) * gain))
                in_region = tint <= (tolerance + error // 4) * total
                in_region &= 100 * abs(gain) <= rules.MOST_RELIGHTING * total
                in_region = in_region or _slope(colors, row + _PAD, 3 * (column + _PAD)) <= gentle
            flags[y, x] = _SMOOTH * is_smooth | _UNVISITED * in_region | _FITS * fits
            flags[y, x] |= _STEP * (sharpness > most_bend + rules.STEP_BEND)
            if is_smooth:
                is_inside = inset < row < rows - 1 - inset and inset < column < columns - 1 - inset
                votes[y, x] = (1 if is_inside else rules.BORDER_VOTE) * (2 * fits - 1)
            else:
                votes[y, x] = 1 if sharpness >= rules.SHARP_BEND else rules.FADING_VOTE


@inlined
def _slope(colors: Array, y: int, at: int) -> Any:
    across = distance(colors[y], at - 6, colors[y], at + 6)
    return greater(across, distance(colors[y - 2], at, colors[y + 2], at))


@inlined
def _expected(terms: Any, coefficients: Any) -> Any:
    total = 0
    for term in range(6):
        total += terms[term] * coefficients[term]
    return level_of(total)


@inlined
def _flood(flags: Array, seed: int, pitch: int, members: Array) -> int:
    """Flood-fill the unvisited cells from `seed`. List them in `members`; return their number."""
    flags[seed] ^= _UNVISITED
    members[0], size, done = seed, 1, 0
    while done < size:
        cell = members[np.uintp(done)]
        done += 1
        for other in (cell - 1, cell + 1, cell - pitch, cell + pitch):
            if flags[np.uintp(other)] & _UNVISITED:
                flags[np.uintp(other)] ^= _UNVISITED
                members[np.uintp(size)] = other
                size += 1
    return size


@kernel
def _count_votes(flags: Array, votes: Array, pitch: int, members: Array) -> None:
    """Make each region background if the sum of its cells' votes is positive."""
    for seed in range(len(flags)):
        if flags[seed] & _UNVISITED:
            region, total = members[: _flood(flags, seed, pitch, members)], 0
            for cell in region:
                keep_scalar()
                total += votes[np.uintp(cell)]
            for cell in region[: len(region) if total > 0 else 0]:
                keep_scalar()
                flags[np.uintp(cell)] |= _BACKGROUND


@kernel
def _judge_components(flags: Array, passed_over: Array, members: Array, scenery: Array) -> int:
    """Write the scenery of each component but those at some cells, and return the least."""
    (rows, columns), least = scenery.shape, 255
    pitch, low, high = columns + 2 * _PAD, rules.SUBJECT_OPENNESS, rules.SCENERY_OPENNESS
    cell_height, cell_width = rules.SIDE_UNITS // rows, rules.SIDE_UNITS // columns
    for place in passed_over:
        seed = (place // columns + _PAD) * pitch + place % columns + _PAD
        if flags[seed] & _UNVISITED:
            _flood(flags, seed, pitch, members)
    for seed in range(len(flags)):
        if flags[seed] & _UNVISITED:
            component = members[: _flood(flags, seed, pitch, members)]
            along_border = outline = faint = 0
            for cell in component:
                y, x = _place_of(cell, pitch)
                along_border += (not 0 < y < rows - 1) * cell_width
                along_border += (not 0 < x < columns - 1) * cell_height
                outline += flags[np.uintp(cell)] & _BACKGROUND > 0
                faint += flags[np.uintp(cell)] & _FAINT > 0
            faintness = rules.FAINT_OPENNESS * faint // greater(outline, 1)
            per_cent = 100 * along_border // rules.SIDE_UNITS
            connectivity = np.intp(np.sqrt(per_cent**2 * scenery.size // len(component)))
            rating = 255 * (greater(connectivity, faintness) - low) // (high - low)
            rating = lesser(greater(rating, 0), 255)
            least = lesser(least, rating)
            for cell in component:
                scenery[_place_of(cell, pitch)] = rating
    return least


@inlined
def _place_of(cell: int, pitch: int) -> tuple[Any, Any]:
    """Return the row and the column, without the padding, of a cell of a padded plane."""
    row = np.intp(np.uint32(cell) // np.uint32(pitch))
    return row - _PAD, cell - row * pitch - _PAD


@inlined
def _score_beyond(flag: int) -> int:
    return (2 if flag & _FITS else 1) if flag & _BACKGROUND else 0


@kernel
def _score_rays(flags: Array, scores: Array, first: int, along: Any, beside: Any) -> None:
    """Add the scores of rays towards `first`'s side. `along` and `beside` are (cells, stride)."""
    length, stride = along
    for line in range(beside[0]):
        start, score, after_step = first + line * beside[1], -1, False
        for place in range(length):
            cell = np.uintp(start + place * stride)
            if flags[cell] & _STEP:
                after_step = True
                continue
            if after_step:
                near = flags[start + greater(place - rules.NEAR_BEYOND, 0) * stride]
                far = flags[start + greater(place - rules.FAR_BEYOND, 0) * stride]
                score = greater(_score_beyond(near), _score_beyond(far))
                score, after_step = -1 if flags[cell] & _FITS else score, False
            scores[cell] += score


@kernel
def _set_thresholds(
    places: Array,
    rgb: Array,
    is_background: Array,
    solid: Array,
    flags: Array,
    least: tuple[int, int],
    cells: Array,
) -> None:
    """Write each listed cell's background colour and threshold, and flag faint outline cells."""
    columns, (least_threshold, clear_contrast) = cells.shape[1], least
    pitch = columns + 2 * _PAD
    for place in places:
        row, column = place // columns, place % columns
        cell, filled = (row + _PAD) * pitch + column + _PAD, cells[row, column]
        for rank in range(len(_BY_DISTANCE)):
            nearest = cell + _BY_DISTANCE[rank, 0] * pitch + _BY_DISTANCE[rank, 1]
            if is_background[np.uintp(nearest)]:
                break
        for channel in range(3):
            filled[channel] = rgb[np.uintp(3 * nearest + channel)]
        if not solid[cell]:
            share = rules.OUTER_SHARE if _BY_DISTANCE[rank, 2] <= 2 else rules.INNER_SHARE
            strongest, faintest = _contrasts_around(rgb, solid, cell, pitch, filled)
            threshold = lesser(strongest, faintest) * share // 100
            filled[3] = lesser(greater(threshold, least_threshold), rules.ALL_BACKGROUND - 1)
            flags[cell] |= _FAINT * (is_background[cell] and strongest < clear_contrast)


@inlined
def _contrasts_around(rgb: Array, solid: Array, cell: int, pitch: int, background: Array) -> Any:
    red, green, blue = np.int32(background[0]), np.int32(background[1]), np.int32(background[2])
    strongest, faintest = 0, 255
    for down in range(-rules.EDGE_REACH, rules.EDGE_REACH + 1):
        keep_scalar()
        for across in range(-rules.EDGE_REACH, rules.EDGE_REACH + 1):
            other = cell + down * pitch + across
            contrast = greater(
                abs(rgb[np.uintp(3 * other)] - red), abs(rgb[np.uintp(3 * other + 1)] - green)
            )
            contrast = greater(contrast, abs(rgb[np.uintp(3 * other + 2)] - blue))
            strongest = greater(strongest, contrast)
            faintest = lesser(faintest, contrast if solid[np.uintp(other)] else 255)
    return strongest, faintest
