"""A camera's path along one axis: still where it can be, and smooth where it must move.

Lengths are in units of the crop window's length, and times in seconds. The path is a cubic
B-spline, so it eases in and out and never overshoots.

Its control points minimise a sum of absolute values, as in Grundmann, Kwatra and Essa's
"Auto-directed video stabilization with robust L1 optimal camera paths" (2011). Unlike a sum of
squares, that makes the speed exactly 0 for whole stretches.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, optimize, sparse
from scipy.interpolate import BSpline

Numbers = NDArray[np.float64]

_KNOT_SECONDS = 0.2
_DEGREE = 3
# Each plan looks this many knots ahead, and is followed for half of them.
_PLANNED_KNOTS, _FOLLOWED_KNOTS = 30, 15
# A pan may start this many knots earlier, and end as many later, in order to centre the subject.
_SPARE_KNOTS = 4
# A gap between frames counts as at most this many seconds.
_LONGEST_FRAME = 0.5
# Targets are median-filtered over this time, which drops distractions of under half of it.
_MEDIAN_SECONDS = 0.7
# A target that moves this far and this fast between two frames belongs to another subject.
_JUMP, _JUMP_SPEED = 0.3, 5.0
# Speeds above the first cost extra. A move to another subject is given time for the second.
_CALM_SPEED, _SPEED_TO_ANOTHER_SUBJECT = 0.35, 1.2
# Beyond this distance from its target's range, the window is losing the subject.
_LOSING_DISTANCE = 0.1
# During a pan, the window may be this far from its best position at no extra cost.
_PAN_TOLERANCE = 0.12

# Costs for each window length travelled: in the first pass, then during a pan and outside one.
_TRAVEL_COST, _PAN_TRAVEL_COST, _STILL_TRAVEL_COST = 1.0, 0.3, 1000.0
_SPEEDING_COST, _ACCELERATION_COST = 4.0, 0.5
# Costs for each second and window length from the best position: in the first pass, in the second,
# and beyond the tolerance of a pan.
_FIRST_CENTRING_COST, _CENTRING_COST, _PAN_CENTRING_COST = 0.05, 1.0, 25.0
# Costs for each second and window length outside the target's range, and beyond `_LOSING_DISTANCE`.
_OUTSIDE_COST, _LOSING_COST = 50.0, 150.0


class Target(NamedTuple):
    """Where the window should start in one frame, and the range that keeps the subject inside."""

    low: float
    best: float
    high: float


class Camera:
    """One shot's path, from 0 to `travel_range`. A position is known up to six seconds later."""

    def __init__(self, travel_range: float) -> None:
        self._travel_range = travel_range
        self._time: float | None = None
        self._offset = 0.0  # The latest frame's time, from the start of the next plan.
        self._waiting: list[float] = []
        self._targets: list[tuple[float, Target]] = []
        self._controls = np.empty(0)  # The control points that the path so far has fixed.

    def add(self, time: float, target: Target | None) -> list[float]:
        """Take a frame, and return the positions that are now settled, oldest first."""
        self._offset += 0 if self._time is None else min(time - self._time, _LONGEST_FRAME)
        self._time = time
        self._waiting.append(self._offset)
        if target is not None:
            self._targets.append((self._offset, target))
        return self._follow(_FOLLOWED_KNOTS) if self._knots > _PLANNED_KNOTS else []

    def finish(self) -> list[float]:
        return self._follow(self._knots)

    @property
    def _knots(self) -> int:
        return math.floor(self._offset / _KNOT_SECONDS) + 1

    def _follow(self, knots: int) -> list[float]:
        controls, seconds = self._plan(), knots * _KNOT_SECONDS
        settled = [offset for offset in self._waiting if offset < seconds or knots == self._knots]
        positions = self._spline_at(np.array(settled)) @ controls if settled else np.empty(0)
        self._controls = controls[knots : knots + _DEGREE]
        self._offset -= seconds
        self._waiting = [offset - seconds for offset in self._waiting[len(settled) :]]
        shifted = ((offset - seconds, target) for offset, target in self._targets)
        self._targets = [(at, target) for at, target in shifted if at > -_MEDIAN_SECONDS]
        return [float(position) for position in positions]

    def _spline_at(self, offsets: Numbers) -> sparse.csr_array:
        """Return the matrix that turns control points into positions."""
        knots = np.arange(-_DEGREE, self._knots + _DEGREE + 1)
        return BSpline.design_matrix(offsets / _KNOT_SECONDS, knots, _DEGREE, extrapolate=True)

    def _plan(self) -> Numbers:
        """Solve twice: for when the camera must move, then for a path that moves only then."""
        count = self._knots + _DEGREE
        if not self._targets or self._targets[-1][0] < 0:
            rest = self._controls[-1] if len(self._controls) else self._travel_range / 2
            return np.concatenate([self._controls, np.full(count - len(self._controls), rest)])
        offsets, low, best, high, seconds, is_binding = self._filtered_targets()
        position = self._spline_at(offsets)
        speed = sparse.csr_array(np.diff(np.eye(count), axis=0) / _KNOT_SECONDS)
        binding, wider = seconds * is_binding, (low - _LOSING_DISTANCE, high + _LOSING_DISTANCE)
        always = [
            _Penalty(position, low, high, _OUTSIDE_COST * binding),
            _Penalty(position, *wider, _LOSING_COST * binding),
            _Penalty(speed, -_CALM_SPEED, _CALM_SPEED, _SPEEDING_COST * _KNOT_SECONDS),
        ]
        bounds = [(fixed, fixed) for fixed in self._controls.tolist()]
        bounds += [(0, self._travel_range)] * (count - len(bounds))

        def solve(travel: float | Numbers, off_centre: float, *more: _Penalty) -> Numbers:
            moving = _Penalty(speed, 0, 0, travel * _KNOT_SECONDS)
            centring = _Penalty(position, best, best, off_centre * seconds)
            return _minimize([*always, moving, centring, *more], bounds)

        must_move = np.abs(speed @ solve(_TRAVEL_COST, _FIRST_CENTRING_COST)) > 1e-6
        may_move = ndimage.binary_dilation(must_move, iterations=_SPARE_KNOTS)
        steady = _Penalty(speed[1:] - speed[:-1], 0, 0, _ACCELERATION_COST)
        # While the camera moves anyway, keep the subject away from the window's edge.
        panning = may_move[(offsets / _KNOT_SECONDS).astype(int) + 1] * binding
        near = _Penalty(
            position, best - _PAN_TOLERANCE, best + _PAN_TOLERANCE, _PAN_CENTRING_COST * panning
        )
        travel_costs = np.where(may_move, _PAN_TRAVEL_COST, _STILL_TRAVEL_COST)
        return solve(travel_costs, _CENTRING_COST, steady, near)

    def _filtered_targets(self) -> list[Numbers]:
        """Return the targets' times, lows, bests, highs, durations, and 1 where a range applies."""
        offsets = np.array([offset for offset, _ in self._targets])
        spacing = np.gradient(offsets) if len(offsets) > 1 else np.array([_KNOT_SECONDS])
        seconds = spacing.clip(1e-3, _LONGEST_FRAME)
        size = 2 * int(_MEDIAN_SECONDS / 2 / np.median(seconds)) + 1
        targets = np.array([target for _, target in self._targets])
        low, best, high = ndimage.median_filter(targets, (size, 1), mode="nearest").T
        is_binding = np.ones(len(offsets))
        jumps, gaps = np.abs(np.diff(best)), np.minimum(np.diff(offsets), _KNOT_SECONDS)
        # Around a change of subject, drop the ranges: keeping to both would make the camera jump.
        for index in np.flatnonzero((jumps > _JUMP) & (jumps > _JUMP_SPEED * gaps)):
            reach = jumps[index] / _SPEED_TO_ANOTHER_SUBJECT / 2
            is_binding[np.abs(offsets - offsets[index]) <= reach] = 0
        return [column[offsets >= 0] for column in (offsets, low, best, high, seconds, is_binding)]


class _Penalty(NamedTuple):
    """A cost for each unit by which `matrix @ controls` lies outside a range."""

    matrix: sparse.csr_array
    low: float | Numbers
    high: float | Numbers
    cost: float | Numbers


def _minimize(penalties: list[_Penalty], bounds: list[tuple[float, float]]) -> Numbers:
    """Solve the linear program that has a variable for each row's distance from its range."""
    matrix = sparse.vstack([penalty.matrix for penalty in penalties])
    low, high, cost = (
        np.concatenate([np.broadcast_to(one[field], one.matrix.shape[0]) for one in penalties])
        for field in (1, 2, 3)
    )
    distance = -sparse.eye_array(len(cost))
    solution = optimize.linprog(
        np.concatenate([np.zeros(len(bounds)), cost]),
        sparse.block_array([[matrix, distance], [-matrix, distance]]),
        np.concatenate([high, -low]),
        bounds=bounds + [(0, math.inf)] * len(cost),
    )
    return np.asarray(solution.x[: len(bounds)])
