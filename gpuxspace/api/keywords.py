"""Give a function the declared options as keywords."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from gpuxspace.options import options_in

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def takes(*parts: Any) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """For a function that ends in `**options`. Its signature and docstring list them, and it refuses any other."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        signature = inspect.signature(function)
        own = list(signature.parameters.values())[:-1]
        added = [option for option in options_in(*parts) if option.name not in signature.parameters]
        keywords = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
            for name, annotation, default, *_ in added
        ]
        signature = signature.replace(parameters=own + keywords)

        @functools.wraps(function)
        def checked(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
            signature.bind(*arguments, **options)
            return function(*arguments, **options)

        lines = "".join(f"\n    {option.name}: {option.help.text}" for option in added)
        checked.__doc__ = (inspect.getdoc(function) or "").replace("\n\nReturns:", f"{lines}\n\nReturns:")
        vars(checked)["__signature__"] = signature
        return checked

    return decorate
