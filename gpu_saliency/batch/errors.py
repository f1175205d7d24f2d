"""The ways in which a run, or one of its tasks, can go wrong."""

from gpu_saliency.core.errors import BackendError, ModelError


class RunStoppedError(RuntimeError):
    """A run could not go on. What it recorded is kept, and a rerun does the rest."""


class OutputError(OSError):
    """Nothing more can be written, so the run has to stop."""


class TaskLostError(RuntimeError):
    """A task's worker died or raised an unexpected error, so its inputs have no results."""

    @classmethod
    def of(cls, error: BaseException) -> "TaskLostError":
        return error if isinstance(error, cls) else cls(f"{type(error).__name__}: {error}")


# These would recur in every task, so they stop the run.
FATAL_ERRORS = (BackendError, ImportError, ModelError, OutputError)
