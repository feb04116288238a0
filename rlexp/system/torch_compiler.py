"""Importing tensordict without torch's compiler, which takes as long to import as most of torch, and 100 MB.

tensordict marks a few of its functions for the compiler, and the decorators that do so import it. Here each mark is put
off until something else has imported the compiler, which few runs do.
"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
import wrapt

MARKS = ("allow_in_graph", "assume_constant_result")  # each returns the function that it is given


def import_tensordict() -> None:
    with ExitStack() as restoring:
        for name in MARKS:
            mark = getattr(torch.compiler, name)
            restoring.callback(setattr, torch.compiler, name, mark)
            setattr(torch.compiler, name, _put_off(mark))
        import tensordict  # noqa: F401


def _put_off(mark: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def mark_later(function: Any) -> Any:
        wrapt.register_post_import_hook(lambda _: mark(function), "torch._dynamo")
        return function

    return mark_later
