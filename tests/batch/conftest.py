from concurrent.futures import Future

import pytest
from typer.testing import CliRunner

from gpu_saliency.batch import runner, work
from gpu_saliency.cli import app


class InlinePool:
    """Runs the real unit of work in this process, which spares a test the start of its workers."""

    def __init__(self, backends, workers):
        self.backend = backends[0]

    def start(self):
        _, self.on_gpu = work.probe(self.backend)

    def scale(self, jobs, remote):
        pass

    def workers(self):
        return 1

    slots = workers

    def submit(self, task):
        future = Future()
        try:
            future.set_result(work.process(task, self.backend, cores=1))
        except OSError as error:
            future.set_exception(error)
        return future

    def progress(self):
        return []

    def close(self):
        pass


@pytest.fixture
def run(monkeypatch):
    """Call the command in this process, check its exit status and return what it printed."""
    monkeypatch.setattr(runner, "LocalPool", InlinePool)

    def call(*arguments, status=0):
        defaults = ["--method", "fasa", "--backend", "numpy"]
        result = CliRunner().invoke(
            app, ["run", *defaults, *map(str, arguments)], catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        return result.output

    return call


@pytest.fixture
def photos(tmp_path):
    return tmp_path / "photos"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
