"""Messages and exit statuses, the same for every subcommand."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

from gpu_saliency.core.errors import BackendError, ModelError
from gpu_saliency.io.urls import redact

SOME_FAILED = 1  # The command ran, and some inputs or checks failed.
REFUSED = 2  # The command could not be carried out, as with a wrong option or a missing package.
INTERRUPTED = 130  # The shell's status for Ctrl-C.


def printable(text: object) -> str:
    """Escape unprintable characters, so that a file's name cannot send codes to the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def say(message: object) -> None:
    """Write one line of plain text to stderr."""
    typer.echo(printable(message), err=True)


@contextmanager
def refusals() -> Iterator[None]:
    """Turn an error that the user can fix into one line on stderr and the exit status REFUSED."""
    try:
        yield
    except (BackendError, ImportError, ModelError, OSError, TypeError, ValueError) as error:
        if isinstance(error, OSError) and error.filename and error.strerror:
            say(f"Error: {redact(str(error.filename))}: {error.strerror}")
        else:
            say(f"Error: {error}")
        raise typer.Exit(REFUSED) from error
