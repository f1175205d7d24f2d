"""The gpu-saliency command. Each subcommand imports its machinery only when it runs."""

import typer

app = typer.Typer(
    help="Find the salient object in images and video.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def main() -> None:
    app(prog_name="gpu-saliency")
