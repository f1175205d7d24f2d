"""Turns CUDA source into a shared library for this processor, cached by content."""

import fcntl
import functools
import hashlib
import re
import subprocess
from pathlib import Path

CPP = Path(__file__).with_name("cpp")
CACHE = Path(__file__).parents[2] / "build" / "simulator"

_COMMON_FLAGS = ("-std=c++17", "-fPIC", "-fvisibility=hidden", "-fno-stack-protector", f"-I{CPP}")
# Fortified longjmp refuses to move between stacks.
_RUNTIME_FLAGS = ("-O2", "-U_FORTIFY_SOURCE")
# The same floats and the same char on x86-64 and aarch64. Warnings are left to NVRTC.
_KERNEL_FLAGS = (
    *("-ffp-contract=off", "-fsigned-char", "-fno-strict-aliasing", "-fno-math-errno"),
    *("-fno-exceptions", "-fno-threadsafe-statics", "-fno-finite-loops", "-w"),
)
_UNDEFINED = (
    "signed-integer-overflow,integer-divide-by-zero,shift-exponent,float-cast-overflow,"
    "bounds-strict,alignment,unreachable,return"
)
_CHECKED_FLAGS = (
    *("-O1", "-g1", "-gdwarf-4", f"-fsanitize=thread,{_UNDEFINED}", "-fno-sanitize-recover=all"),
    *("--param=tsan-distinguish-volatile=1", "--param=tsan-instrument-func-entry-exit=0"),
    # These would make accesses that the source guards with an `if`.
    *("-fno-tree-loop-im", "-fno-tree-cselim"),
)

_PARENTHESES = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_ALIGN = re.compile(rf"(?:__align__|alignas)\s*({_PARENTHESES})")
_SHARED = re.compile(r"(?:\b(?:extern|static|volatile)\s+)*\b__shared__\b[^;]*;")
_DECLARATION = re.compile(r"(?P<type>.*?)\b(?P<name>\w+)\s*(?P<extents>\[.*\])?\s*;")
_KERNEL = re.compile(
    rf'extern\s+"C"\s+__global__\s+void\s+(?:__launch_bounds__\s*({_PARENTHESES})\s*)?(\w+)'
)


class CompileError(Exception):
    """g++ refused the source."""


def build_library(code, options, *, checked, portable_switch=False):
    """The path of a library that holds the kernels in `code`, and the runtime."""
    defines = tuple(option for option in options if option.startswith("-D"))

    def link(target):
        runtime = [_runtime_object(name, portable_switch) for name in ("scheduler", "checker")]
        flags = _KERNEL_FLAGS + (_CHECKED_FLAGS if checked else ("-O2",))
        kernels = target.with_suffix(".o")
        source = translate(code, defines)
        _gxx(*_COMMON_FLAGS, *flags, "-c", "-xc++", "-", "-o", kernels, source=source)
        # A step of its own: with the sanitizer flags, g++ would link their libraries.
        _gxx("-shared", "-Wl,--no-undefined", kernels, *runtime, "-o", target)
        kernels.unlink()

    return _cached((code, defines, checked, portable_switch), ".so", link)


def translate(code, defines=()):
    """CUDA source as C++, with every line where it was."""
    # Preprocessing first keeps comments and unused branches away from the patterns.
    nvrtc_macros = ("-D__CUDACC__", "-D__CUDACC_RTC__", "-D__CUDA_ARCH__=750")
    source = f'#line 1 "kernel.cu"\n{code}\n'
    text = _gxx(
        "-E", "-std=c++17", "-nostdinc", *nvrtc_macros, *defines, "-xc++", "-", source=source
    )
    exports = [f"SIM_EXPORT({name}, {bounds[1:-1]})" for bounds, name in _KERNEL.findall(text)]
    return "\n".join(['#include "export.h"', _SHARED.sub(_shared_as_static, text), *exports, ""])


def source_line(library, offset):
    """The `file:line` of the kernel code at a hexadecimal offset into a checked library."""
    frames = subprocess.run(
        ["addr2line", "--inlines", "-e", library, offset],
        capture_output=True,
        text=True,
        check=True,
    ).stdout.splitlines()
    own = next((frame for frame in frames if not frame.startswith(str(CPP))), frames[0])
    return Path(own.partition(" (discriminator")[0]).name


def _shared_as_static(match):
    # Blocks run one after another, so one static variable serves them all.
    alignment = _ALIGN.search(match[0])
    bare = re.sub(r"\b(extern|static|__shared__)\b|\n", " ", _ALIGN.sub(" ", match[0]))
    kind, name, extents = _DECLARATION.fullmatch(bare).groups("")
    if extents == "[]":
        text = f"static {kind}* const {name} = ({kind}*)(sim_dynamic_shared + sim::SHARED_GAP);"
    else:
        text = (
            f"typedef {kind} {name}_sim_type{extents};"
            f"static sim::Shared<{name}_sim_type, {alignment[1] if alignment else 1}> {name}_sim;"
            f"static constexpr auto& {name} = {name}_sim.value;"
            f"sim::declare_shared(&{name}, sizeof {name}, {{__FILE__, __LINE__}});"
        )
    return text + "\n" * match[0].count("\n")


def _runtime_object(name, portable_switch):
    switch = ("-DSIM_PORTABLE_SWITCH",) if portable_switch and name == "scheduler" else ()

    def compile_to(target):
        _gxx(*_COMMON_FLAGS, *_RUNTIME_FLAGS, *switch, "-c", CPP / f"{name}.cpp", "-o", target)

    return _cached((name, switch), ".o", compile_to)


def _cached(key, suffix, make):
    path = CACHE / (hashlib.sha256(repr((key, _toolchain())).encode()).hexdigest()[:24] + suffix)
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        # Test workers wait for one another, and never see a file that is half written.
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                partial = path.with_suffix(".partial")
                make(partial)
                partial.replace(path)
    return path


@functools.cache
def _toolchain():
    files = [Path(__file__), *sorted(CPP.iterdir())]
    return _gxx("-dumpmachine"), _gxx("--version"), str(CPP), [f.read_bytes() for f in files]


def _gxx(*arguments, source=""):
    done = subprocess.run(["g++", *arguments], input=source, capture_output=True, encoding="utf-8")
    if done.returncode:
        raise CompileError(done.stderr)
    return done.stdout
