"""The options that several subcommands share."""

import dataclasses
import json
from typing import Annotated

import typer

from gpu_saliency.methods import METHODS, Method, get_method

MethodOption = Annotated[str, typer.Option("--method", help=f"One of {', '.join(METHODS)}.")]
BackendOption = Annotated[
    str, typer.Option("--backend", help="auto, cuda, cuda:N, numba or numpy.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Change a parameter of the method."),
]


def parse_method(name: str, settings: list[str] | None) -> Method:
    """Return the named method with the ``--set`` options applied."""
    method = get_method(name)
    known = [field.name for field in dataclasses.fields(method)]
    changes = {}
    for setting in settings or []:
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
    try:
        return json.loads(text.lower())
    except ValueError:
        return text
