"""Every kernel compiles cleanly with NVIDIA's compiler, for every GPU that the package supports."""

import os
import re
from pathlib import Path

import pytest

import gpu_saliency as gs
from gpu_saliency.backends import get_backend
from tests.scenes import photo
from tests.simulator import nvrtc

OPTIONS = ("--std=c++17",)
VARIANTS = nvrtc.package_variants()
IN_CI = os.environ.get("CI") == "true"
OLDEST_AND_NEWEST = min(nvrtc.ARCHITECTURES), max(nvrtc.ARCHITECTURES)


def skip_outside_ci(reason):
    (pytest.fail if IN_CI else pytest.skip)(reason)


def require(architecture):
    try:
        known = nvrtc.binding().getSupportedArchs()
    except ImportError as error:
        skip_outside_ci(str(error))
    if architecture not in known:
        skip_outside_ci(f"this NVRTC does not know sm_{architecture}")


def test_there_are_kernels_to_compile():
    assert VARIANTS


@pytest.mark.parametrize("architecture", nvrtc.ARCHITECTURES if IN_CI else OLDEST_AND_NEWEST)
@pytest.mark.parametrize(("stem", "spill"), VARIANTS)
def test_kernels_compile_cleanly(stem, spill, architecture):
    require(architecture)
    report = nvrtc.inspect_variant(stem, spill, architecture)
    assert not report.problems, "\n".join(report.problems)
    assert report.kernels


@pytest.mark.parametrize("architecture", OLDEST_AND_NEWEST)
def test_the_methods_fused_steps_compile_cleanly(simulate, architecture):
    require(architecture)
    simulate(checked=False)
    for method in ("ensemble", "fusion"):
        gs.saliency(photo(0, 40, 30), method, backend="cuda")
    stems = {name.partition(".")[0] for name, _ in get_backend("cuda")._kernels if "fused" in name}
    assert len(stems) > 5
    assert [p for s in stems for p in nvrtc.inspect_variant(s, False, architecture).problems] == []


def test_the_options_are_still_cupys():
    require(90)
    from cupy.cuda import compiler

    source = Path(compiler.__file__).read_text()
    assert set(nvrtc.CUPY_OPTIONS) <= set(re.findall(r"options \+= \('([^']+)',\)", source))


@pytest.mark.parametrize("architecture", nvrtc.ARCHITECTURES)
def test_a_clean_file_passes_and_is_measured(architecture):
    require(architecture)
    source = (Path(nvrtc.__file__).with_name("toys.cu")).read_text()
    report = nvrtc.inspect_source(source, OPTIONS, architecture)
    assert report.problems == []
    kernels = {kernel.name: kernel for kernel in report.kernels}
    assert set(kernels) == {"scale", "histogram", "row_sums", "flood", "reverse"}
    assert kernels["scale"].shared_bytes == 0
    assert 256 * 4 <= kernels["histogram"].shared_bytes <= 256 * 4 + 1024  # some GPUs reserve 1 KB
    assert 0 < kernels["scale"].registers <= 32
    assert 10 < kernels["scale"].ptx_instructions < 30 < kernels["histogram"].ptx_instructions


# Two blocks of 1,024 threads leave each thread 32 registers.
SPILLS = """
    volatile float* v = x;
    float held[64];
    #pragma unroll
    for (int k = 0; k < 64; ++k) held[k] = v[k];
    #pragma unroll
    for (int k = 0; k < 64; ++k) v[k] = held[63 - k];
"""


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (SPILLS, "planted spills registers"),
        ("float a[64] = {}; a[i] = 1; x[0] = a[int(x[1])];", "planted has a stack frame"),
        ("x[i] *= 0.1;", "planted uses doubles"),
        ("int unused; x[i] = 0;", "warning.*never referenced"),
        ("x[i] = FLT_MAX;", '"FLT_MAX" is undefined'),
        ("__shared__ float s[13000]; s[i] = 1; __syncthreads(); x[0] = s[0];", "too much shared"),
    ],
    ids=["spill", "stack", "double", "warning", "error", "shared"],
)
def test_a_planted_fault_is_reported(body, problem):
    require(90)
    source = (
        f'extern "C" __global__ void __launch_bounds__(1024, 2) planted(float* x, int i) {{{body}}}'
    )
    (found,) = nvrtc.inspect_source(source, OPTIONS, 90).problems
    assert re.search(problem, found)
