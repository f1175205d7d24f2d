"""The gpu-saliency command. Each subcommand imports its machinery only when it runs."""

import os
import re
import signal
import sys
import traceback
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from gpu_saliency import __version__
from gpu_saliency.cli.demo import demo
from gpu_saliency.cli.doctor import doctor
from gpu_saliency.cli.evaluate import evaluate
from gpu_saliency.cli.export import export
from gpu_saliency.cli.review import review
from gpu_saliency.cli.run import run
from gpu_saliency.cli.terminal import INTERRUPTED, SOME_FAILED, printable, say
from gpu_saliency.cli.video import video
from gpu_saliency.io.urls import redact


def _without_secrets(message: str) -> str:
    """Redact each word of a message that another library has written."""
    return printable(re.sub(r"[^\s'(]\S*[^\s').]", lambda word: redact(word[0]), message))


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            # A usage error quotes the arguments. Its class moves between versions of Typer.
            if hasattr(error, "format_message") and hasattr(error, "message"):
                error.message = _without_secrets(error.message)
            raise


app = typer.Typer(
    cls=_Commands,
    help="Find the salient object in images and video.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(run)
app.command("eval")(evaluate)
app.command()(review)
app.command()(export)
app.command()(video)
app.command()(demo)
app.command()(doctor)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"gpu-saliency {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # A scheduler's SIGTERM and a closed terminal end a command as Ctrl-C does, without drafts.
    for name in ("SIGTERM", "SIGHUP"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        app(prog_name="gpu-saliency")
    except SystemExit as ending:
        if ending.code == INTERRUPTED:
            os._exit(INTERRUPTED)  # Python would wait for threads that wait for a slow server.
        raise
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        place = traceback.extract_tb(error.__traceback__)[-1]
        say(f"Error: {type(error).__name__}: {_without_secrets(str(error))}")
        say(f"It arose at {place.filename}:{place.lineno}. PYTHONDEVMODE=1 shows the traceback.")
        sys.exit(SOME_FAILED)
