"""Compiles kernels with NVIDIA's own compiler, which needs no driver, and reads its report.

`python -m tests.simulator.nvrtc` prints what each of the package's kernels uses on sm_90.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from .vetting import real_cupy

ARCHITECTURES = (75, 80, 90, 100, 120)
# What cupy/cuda/compiler.py adds to a RawModule's options, beside -arch. Its include folders are
# left out: the kernels must not need them.
CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")

# Most GPUs take 64 times as long over a double, and a literal such as 0.1 makes one by accident.
MEANT_DOUBLES = {"squares"}  # for Pillow's filter weights, to the last bit

_KERNEL_FOLDER = Path(__file__).parents[2] / "gpu_saliency" / "backends" / "cuda"
_FRAME = re.compile(
    r"Function properties for (\S+)\n"
    r"[^\n]*?(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads"
)
_USAGE = re.compile(r"Compiling entry function '(\w+)'.*?Used (\d+) registers([^\n]*)", re.DOTALL)
# NVRTC 12.8 to 13.0 spill up to four registers of `slic` and `solve_large`. Later ones spill none.
_SPILL_BYTES_ALLOWED = 16
_WARNING = re.compile(r"\bwarning\b(?!-number)", re.IGNORECASE)
_PTX_INSTRUCTION = re.compile(r"^\s*[@a-z].*;", re.MULTILINE)


@dataclass(frozen=True)
class KernelUsage:
    name: str
    registers: int
    shared_bytes: int  # static only
    ptx_instructions: int


@dataclass(frozen=True)
class Report:
    kernels: list[KernelUsage]
    problems: list[str]


def binding():
    """CuPy's binding of NVRTC. Raises ImportError where either is missing."""
    if real_cupy() is None:
        raise ImportError("CuPy is not installed")
    from cupy_backends.cuda.libs import nvrtc

    try:
        nvrtc.getVersion()
    except (OSError, RuntimeError) as error:
        raise ImportError(f"CuPy cannot load NVRTC: {error}") from error
    return nvrtc


def package_variants():
    """(stem, spill) for every way in which the package compiles one of its `.cu` files."""
    stems = sorted(path.stem for path in _KERNEL_FOLDER.glob("*.cu"))
    return [
        (stem, spill)
        for stem in stems
        for spill in (False, True)
        if not spill or _launcher().can_spill(stem)
    ]


def inspect_variant(stem, spill, architecture):
    """The report on one of `package_variants()`."""
    launcher = _launcher()
    return inspect_source(launcher.read_source(stem), launcher.compile_options(spill), architecture)


def inspect_source(source, options, architecture):
    """Compiles as CuPy would, and reports errors, warnings, spills, stack frames and doubles."""
    nvrtc = binding()
    options = [*options, *CUPY_OPTIONS, f"-arch=sm_{architecture}", "--ptxas-options=-v"]
    if nvrtc.getVersion() >= (12, 9):
        options.append("--no-cache")  # where there is a driver, a cache hit would skip ptxas
    program = nvrtc.createProgram(source, "kernel.cu", (), ())
    try:
        nvrtc.compileProgram(program, options)
    except nvrtc.NVRTCError as error:
        return Report([], [f"{error}\n{nvrtc.getProgramLog(program)}"])
    else:
        log, ptx = nvrtc.getProgramLog(program), nvrtc.getPTX(program).decode().rstrip("\0")
    finally:
        nvrtc.destroyProgram(program)
    return Report(_usage(log, ptx), _problems(log, ptx))


def _launcher():
    from gpu_saliency.backends.cuda import launcher

    return launcher


def _functions(ptx):
    """The text of each kernel, and of each function that was not inlined, by name."""
    texts = re.split(r"\.(?:entry|func)\b", ptx)[1:]
    return {re.search(r"(\w+)\s*\(", text)[1]: text for text in texts}


def _usage(log, ptx):
    functions = _functions(ptx)
    kernels = []
    for name, registers, rest in sorted(_USAGE.findall(log)):
        shared = re.search(r"(\d+) bytes smem", rest)
        instructions = len(_PTX_INSTRUCTION.findall(functions[name]))
        kernels.append(
            KernelUsage(name, int(registers), int(shared[1]) if shared else 0, instructions)
        )
    return kernels


def _problems(log, ptx):
    problems = [line for line in log.splitlines() if _WARNING.search(line)]
    frames = _FRAME.findall(log)
    if not frames:
        problems.append(f"ptxas reported on no function:\n{log}")
    for name, stack, stores, loads in frames:
        if int(stores) > _SPILL_BYTES_ALLOWED:
            problems.append(f"{name} spills registers: {stores} bytes stored, {loads} loaded")
        elif int(stack) > (_SPILL_BYTES_ALLOWED if int(stores) else 0):
            problems.append(f"{name} has a stack frame of {stack} bytes")
    for name, function in _functions(ptx).items():
        if name not in MEANT_DOUBLES and (double := re.search(r".*\.f64\b.*", function)):
            problems.append(f"{name} uses doubles: {' '.join(double[0].split())}")
    return problems


def main():
    row = "{:<24} {:<28} {:>9} {:>12} {:>16}".format
    print(row("file (sm_90)", "kernel", "registers", "shared bytes", "PTX instructions"))
    problems = []
    for stem, spill in package_variants():
        report = inspect_variant(stem, spill, 90)
        file = f"{stem}.cu{' (SPILL)' * spill}"
        for k in report.kernels:
            print(row(file, k.name, k.registers, k.shared_bytes, k.ptx_instructions))
        problems += [f"{file}: {problem}" for problem in report.problems]
    raise SystemExit("\n".join(problems) or 0)


if __name__ == "__main__":
    main()
