"""The gpu-saliency command. Each subcommand imports its machinery only when it runs."""

from typing import Annotated

import typer

from gpu_saliency import __version__
from gpu_saliency.cli.demo import demo
from gpu_saliency.cli.doctor import doctor
from gpu_saliency.cli.evaluate import evaluate
from gpu_saliency.cli.export import export
from gpu_saliency.cli.review import review
from gpu_saliency.cli.run import run
from gpu_saliency.cli.video import video

app = typer.Typer(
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
    app(prog_name="gpu-saliency")
