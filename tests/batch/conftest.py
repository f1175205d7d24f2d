from concurrent.futures import Future

import pytest
from typer.testing import CliRunner

from gpu_saliency.batch import pipeline, runner
from gpu_saliency.batch.pools import startup
from gpu_saliency.cli import app


class InlinePool:
    """Runs the real unit of work in this process, which spares a test the start of its workers."""

    def __init__(self, backends, workers, method):
        self.backend, self.method = backends[0], method

    def start(self):
        return startup.start_backend(self.method, self.backend)

    def warm_up(self):
        startup.warm_up(self.method, self.backend)

    def scale(self, useful_processes, is_remote):
        pass

    def workers(self):
        return 1

    slots = workers

    def submit(self, jobs, config, collect, spread):
        future = Future()
        try:
            future.set_result(pipeline.run_task(jobs, config, self.backend, 1, collect))
        except OSError as error:
            future.set_exception(error)
        return future

    def close(self):
        pass


@pytest.fixture
def run(monkeypatch):
    """Call the command in this process, check its exit status and return what it printed."""
    monkeypatch.setattr(runner, "LocalPool", InlinePool)

    def call(*arguments, status=0, method="fasa"):
        defaults = ["--backend", "numpy", *(["--method", method] if method else [])]
        result = CliRunner().invoke(
            app, ["run", *defaults, *map(str, arguments)], catch_exceptions=False
        )
        assert status in (None, result.exit_code), result.output
        return result.output

    return call


@pytest.fixture
def photos(tmp_path):
    return tmp_path / "photos"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
