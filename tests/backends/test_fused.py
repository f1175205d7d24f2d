"""A fused step gives what the same function gives on NumPy, in one launch."""

import numpy as np
import pytest

from gpu_saliency.backends import get_backend
from gpu_saliency.backends.cuda import launcher
from gpu_saliency.core.arrays import to_host


def every_function(operations, table, members, sides, scale, rounds):
    xp = operations.xp
    offsets = table - operations.mean(table, members)
    first, rest = offsets[:, :1], offsets[:, 1:]
    for _ in range(rounds):
        first = xp.tanh(scale * first) - xp.log(1 + rest[:, :1] ** 2) / 3
    flags = (sides == 2) * members + (sides != 0).astype(np.float32) + (first >= 0) * members
    chosen = xp.where(table[:, :1] > 0.5, xp.maximum(rest, -first), xp.minimum(rest, 0.1))
    stacked = xp.concatenate([xp.clip(chosen, -0.3, 0.3), xp.sqrt(flags)], axis=1)
    return operations.stretch(stacked, members), operations.mean(first, flags)


def tables(nodes):
    random = np.random.default_rng(nodes)
    members = (random.random((3, 1, nodes)) > 0.2).astype(np.float32)
    members[2] = 0
    sides = random.integers(0, 3, (3, 1, nodes), np.int32)
    return random.random((3, 4, nodes), np.float32)[:, 1:], members, sides


@pytest.mark.parametrize("nodes", [2, 300, 1100])
def test_a_step_gives_numpys_tables(gpu, nodes):
    expected = get_backend("numpy").fuse(every_function, *tables(nodes), 1.5, 2)
    found = gpu.fuse(every_function, *map(gpu.xp.asarray, tables(nodes)), 1.5, 2)
    for table, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(to_host(table), wanted, atol=2e-6, equal_nan=False, strict=True)


def test_a_step_is_one_launch_and_a_new_float_compiles_nothing(simulate):
    cupy = simulate()
    gpu, arguments = get_backend("cuda"), [cupy.asarray(t.copy()) for t in tables(300)]
    one = gpu.fuse(every_function, *arguments, 1.5, 2)[1].get()
    before = len(launcher.generated_sources), len(cupy.launches), cupy.array_operations
    other = gpu.fuse(every_function, *arguments, 0.5, 2)[1].get()
    after = len(launcher.generated_sources), len(cupy.launches), cupy.array_operations
    assert np.subtract(after, before).tolist() == [0, 1, 0]
    assert (one != other).any()


def test_a_step_that_branches_on_a_float_is_refused(gpu):
    def branching(operations, table, scale):
        return table if scale > 1 else -table

    with pytest.raises(TypeError, match="cannot branch"):
        gpu.fuse(branching, gpu.xp.ones((1, 1, 5), np.float32), 2.0)
