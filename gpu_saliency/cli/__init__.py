"""The gpu-saliency command. Each subcommand imports its machinery only when it runs."""

import typer

from gpu_saliency.cli.demo import demo
from gpu_saliency.cli.doctor import doctor
from gpu_saliency.cli.evaluate import evaluate
from gpu_saliency.cli.run import run
from gpu_saliency.cli.video import video

app = typer.Typer(
    help="Find the salient object in images and video.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(run)
app.command("eval")(evaluate)
app.command()(video)
app.command()(demo)
app.command()(doctor)


def main() -> None:
    app(prog_name="gpu-saliency")
