"""The form that the commands' options share."""

from typing import Any

import typer


def option(metavar: str, text: str, default: str = "") -> Any:
    return typer.Option(
        metavar=metavar, help=f"{text}  [default: {default}]" if default else text, show_default=not default
    )
