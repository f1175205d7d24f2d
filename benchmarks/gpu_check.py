"""Check the project on a real GPU: the tests, compute-sanitizer and the benchmarks.

It runs from the checkout and needs no network or install step. The most valuable step comes first,
and every line is printed and saved at once, so a machine that is taken away loses only the rest.
"""

import argparse
import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TextIO

from gpu_saliency.backends import driver
from gpu_saliency.core.cores import cpu_threads
from gpu_saliency.methods import DEFAULT_METHOD

CHECKOUT = Path(__file__).parents[1]
SANITIZER_TOOLS = "memcheck", "racecheck", "initcheck", "synccheck"
# Settings of the machine that would change what the commands do.
_UNSET = {"CI", "GPU_SALIENCY_BACKEND", "PYTEST_ADDOPTS", "PYTEST_PLUGINS"}
_SET = {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
# The summary repeats such lines, since some machines show only the end of a long output.
_HEADLINE = re.compile(r"^(FAILED|ERROR) |\| (met|missed) \|$|(ERROR|RACECHECK) SUMMARY")
_MOST_HEADLINES = 8


class Step(NamedTuple):
    """Commands that run side by side. Steps never do, or one would disturb another's timings."""

    name: str
    seconds: float  # its own share of the time, to which earlier steps add what they leave
    commands: dict[str, list[str]]


class Report:
    """Text for the terminal and a file at once."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._lock = file, threading.Lock()

    def say(self, text: str) -> None:
        with self._lock:
            for stream in (self._file, sys.stdout):
                print(text, file=stream, flush=True)


class Command:
    """A process in a group of its own, whose lines go to the report as they come."""

    def __init__(self, name: str, arguments: list[str], report: Report, prefix: str) -> None:
        self.name, self.headlines, self.verdict = name, [], "FAILED: interrupted"
        self._start = time.monotonic()
        self._process = subprocess.Popen(
            arguments,
            cwd=CHECKOUT,
            env={key: os.environ[key] for key in os.environ.keys() - _UNSET} | _SET,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read, args=(report, prefix), daemon=True)
        self._reader.start()

    def _read(self, report: Report, prefix: str) -> None:
        with self._process.stdout as lines:
            for line in map(str.rstrip, lines):
                report.say(prefix + line)
                if _HEADLINE.search(line):
                    self.headlines.append(line)

    def wait(self, deadline: float) -> None:
        try:
            code = self._process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            verdict = "FAILED: out of time"
        else:
            crash = f"FAILED: {signal.strsignal(-code)}" if code < 0 else "FAILED"
            verdict = crash if code else "passed"
        self.verdict = f"{verdict} ({time.monotonic() - self._start:.0f} s)"

    def stop(self) -> None:
        """End whatever it started too. A process stuck in the driver is not waited for."""
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self._reader.join(2)


def run_step(step: Step, deadline: float, report: Report) -> list[str]:
    """Return its lines of the summary."""
    report.say(f"\n## {step.name}\n\n```")
    commands, summary = [], []
    try:
        for name, arguments in step.commands.items():
            if shutil.which(arguments[0]) is None:
                summary.append(f"- {name}: skipped: {Path(arguments[0]).name} is not installed")
            else:
                prefix = f"{name}: " * (len(step.commands) > 1)
                commands.append(Command(name, arguments, report, prefix))
        for command in commands:
            command.wait(deadline)
    finally:
        for command in commands:
            command.stop()
    for command in commands:
        summary.append(f"- {command.name}: {command.verdict}")
        summary += [f"  - {line[:160]}" for line in command.headlines[:_MOST_HEADLINES]]
    report.say("\n".join(["```\n", *summary]))
    return summary


def check(steps: Sequence[Step], path: Path, seconds: float) -> bool:
    """Run the steps within `seconds` in all, and say whether none failed."""
    scale, deadline, summary = seconds / sum(step.seconds for step in steps), time.monotonic(), []
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8") as file:
        report = Report(file)
        report.say("# GPU check")
        for step in steps:
            deadline += scale * step.seconds
            summary += run_step(step, deadline, report)
        report.say("\n".join(["\n## Summary\n", *summary]))
    return not any(re.match(r"- [^:]+: FAILED", line) for line in summary)


def module(*arguments: str) -> list[str]:
    return [sys.executable, "-m", *arguments]


def pytest(*arguments: str) -> list[str]:
    command = module("pytest", "-q", "-rN", "-p", "tests.on_gpu", *arguments)
    # Another version of a library may warn, or be missing; neither must hide a kernel's result.
    command += ["-p", "no:cacheprovider", "-o", "filterwarnings=default", "--disable-warnings"]
    command += ["--continue-on-collection-errors"]
    if importlib.util.find_spec("xdist"):
        command += ["-p", "xdist", f"-n{min(cpu_threads(), 10)}", "--max-worker-restart=200"]
    return command


def all_steps(report: Path) -> list[Step]:
    def speed(name: str, *sections: str) -> list[str]:
        figures = report.with_name(f"{report.stem}-{name}.json")
        command = module("benchmarks.speed", "--backend=cuda", "--seconds=0.2", f"--json={figures}")
        command += [f"--method={m}" for m in dict.fromkeys([DEFAULT_METHOD, "fasa", "fusion"])]
        return command + [f"--section={section}" for section in sections]

    def step(name: str, seconds: float, command: list[str]) -> Step:
        return Step(name, seconds, {name: command})

    sanitizer = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    sanitized = {
        tool: [sanitizer, "--tool", tool, "--error-exitcode", "1", *module("tests.sanitize")]
        for tool in SANITIZER_TOOLS
    }
    # The stand-ins for a GPU have nothing to add where there is one.
    stand_ins = "simulat or nvrtc or planted"
    return [
        step("parity", 130, pytest("-k", f"cuda and not ({stand_ins})")),
        step("aims", 30, module("benchmarks.device", "kernels")),
        step("stages", 50, speed("stages", "stages", "device")),
        Step("sanitizers", 100, sanitized),
        step("files", 60, module("benchmarks.device", "files")),
        step("semantic", 60, module("benchmarks.semantic", "--gpu")),
        step("precise", 40, module("benchmarks.precise", "--gpu")),
        step("host", 30, module("benchmarks.host")),
        step("peers", 40, speed("peers", "host", "peers", "memory")),
        step("tests", 50, pytest("-k", f"not (cuda or {stand_ins})")),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    add = parser.add_argument
    add("-o", "--output", type=Path, default=Path("build/gpu-check.md"))
    add("--minutes", type=float, default=9, help="for all steps together (default: %(default)s)")
    names = [step.name for step in all_steps(Path("any"))]
    add("--step", action="append", choices=names, help="repeatable; default: all")
    options = parser.parse_args()
    if problem := driver.problem_with(0):
        print(f"cuda:0 cannot run: {problem}.", file=sys.stderr)
        return 2
    for ending in (signal.SIGTERM, signal.SIGHUP):  # so that the running step is stopped too
        signal.signal(ending, lambda number, frame: sys.exit(128 + number))
    path = options.output.resolve()
    steps = [step for step in all_steps(path) if step.name in (options.step or names)]
    passed = check(steps, path, 60 * options.minutes)
    print(f"\nThe full results are in {path}")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
