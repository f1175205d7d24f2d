"""The options that several subcommands share."""

import dataclasses
import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from gpu_saliency.methods import METHODS, Method, get_method
from gpu_saliency.methods.base import parameters_of
from gpu_saliency.methods.functions import Function

MethodOption = Annotated[
    str, typer.Option("--method", help=f"One of {', '.join(METHODS)}, or your own as module:name.")
]
BackendOption = Annotated[
    str, typer.Option("--backend", help="auto, cuda, cuda:N, numba or numpy.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Change a parameter of the method."),
]
RunFolderArgument = Annotated[
    str, typer.Argument(metavar="FOLDER", help="The output folder or URL of a run.")
]
WhereOption = Annotated[
    str | None,
    typer.Option(
        "--where",
        metavar="SQL",
        help='Take only the results that meet a condition, such as "confidence >= 0.75".',
    ),
]


def parse_save(options: list[str]) -> set[str]:
    """Return the kinds that all the ``--save`` options name."""
    kinds = {kind.strip().lower() for option in options for kind in option.split(",")}
    return set() if kinds == {"none"} else kinds


def parse_method(name: str, settings: list[str] | None) -> Method:
    """Return the named method with the ``--set`` options applied."""
    if ":" in name:
        # Find the user's module in the working directory, as `python -m` would.
        sys.path.append(str(Path.cwd()))
    method = get_method(name)
    if not settings:
        return method
    if isinstance(method, Function):
        raise ValueError(f"{name} is a function, so --set has no parameters to change.")
    known = list(parameters_of(method))
    changes = {}
    for setting in settings:
        parameter, equals, text = setting.partition("=")
        parameter = parameter.strip().replace("-", "_")
        if not equals or parameter not in known:
            raise ValueError(
                f"--set takes NAME=VALUE, not {setting!r}. "
                f"The parameters of {name} are {', '.join(known)}."
            )
        changes[parameter] = _parse_value(text.strip())
    return dataclasses.replace(method, **changes)


def _parse_value(text: str) -> object:
    """Read a JSON value, or true or false in any case. Anything else stays a string."""
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except ValueError:
        return text
