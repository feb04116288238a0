"""Identities of the objects that a script gives a run, such as its `env_fn`, whose names say nothing about them.

An identity is a digest of the object's pickle: its code and the values that it captures. What differs between two runs
of one script is left out. The pickle is read into inert stand-ins, so nothing in it is imported or called.
"""

import base64
import hashlib
import io
import pickle
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rlexp.core.errors import ConfigError
from rlexp.run.directory import RunDirectory
from rlexp.run.files import read_json

ENV_FN_ID = (
    "rlexp.launch.shipped:env_fn"  # the `env.id` of the members of `train_ensemble(env_fn=...)`, which runs store
)
ENV_FN_FILE = "env_fn.pkl"

IGNORED_KEYS = {
    *("__file__", "__path__", "__package__", "__qualname__", "__firstlineno__"),  # where code was written
    *("__doc__", "__annotations__", "__annotations_cache__"),
    *("__slotnames__", "_abc_impl", "_cloudpickle_submodules"),  # what the process has done so far
    *("_np_random", "_np_random_seed"),  # Gymnasium draws these afresh in each process
}
SOURCE_POSITION = slice(10, 15)  # of a code object's arguments: its file, its names and its lines


def identity_of_pickle(data: bytes) -> str:
    try:
        return _digest(_InertUnpickler(io.BytesIO(data)).load(), {})[:12]
    except Exception:  # the same bytes are still the same object
        return hashlib.sha256(data).hexdigest()[:12]


def stored_identities(run: RunDirectory) -> dict[str, str]:
    """The identity of each object of the run's script, by its name in the config."""
    found = {name: identity_of_pickle(base64.b64decode(text)) for name, text in read_json(run.script).items()}
    env = run.read_config().get("env", {})
    if env.get("id") == ENV_FN_ID:
        places = [RunDirectory(run.path.parent).submitit / ENV_FN_FILE, Path(env["kwargs"]["pickle"])]
        for file in places:
            if file.is_file():
                return found | {ENV_FN_ID: identity_of_pickle(file.read_bytes())}
    return found


def env_identity(run: RunDirectory) -> str | None:
    """What tells the run's env from others of the same name, if a script has made it or one of its wrappers.

    A run whose `env_fn` has left no trace gets an identity that no other run has.
    """
    own = _names_from_script(run)
    if not own:
        return None
    known = stored_identities(run)
    identities = [known.get(name) or _hash([str(run.path)])[:12] for name in own]
    return identities[0] if len(own) == 1 else _hash(identities)[:12]


def refuse_other_script(run: RunDirectory, script: Mapping[str, str]) -> None:
    """`script` has the pickles of a new command for the run's folder."""
    known = stored_identities(run) if script else {}
    for name in known.keys() & script.keys() & set(_names_from_script(run)):
        if identity_of_pickle(base64.b64decode(script[name])) != known[name]:
            raise other_env_refusal(run.path, name)


def other_env_refusal(folder: Path, name: str) -> ConfigError:
    return ConfigError(
        f"{folder} was trained with another {name.removesuffix(':lambda')}: its code, or a value that it captures, "
        "differs. For a new run, choose another folder. `rlexp resume` carries this one on with the env that it had."
    )


def _names_from_script(run: RunDirectory) -> list[str]:
    config = run.read_config()
    env = config.get("env", {})
    wrappers = [*env.get("wrappers", ()), *(config.get("eval", {}).get("wrappers") or ())]
    names = [str(env.get("id")), *(str(each.get("id") if isinstance(each, Mapping) else each) for each in wrappers)]
    return [name for name in dict.fromkeys(names) if _is_from_script(run, name)]


def _is_from_script(run: RunDirectory, name: str) -> bool:
    """An id in Gymnasium's registry is the script's own if its pickle holds code."""
    if name.startswith(("__main__", "env_fn:", ENV_FN_ID)):
        return True
    return b"cloudpickle" in base64.b64decode(read_json(run.script).get(name, ""))


class _StandIn(type):
    """Whatever a pickle names or builds. It only notes what is done to it. It is a class, as it may stand for one."""

    parts: list[Any]

    def __call__(cls, *arguments: Any) -> Any:
        name = cls.parts[0] if isinstance(cls.parts[0], str) else ""
        kept = list(arguments)
        if name.startswith("cloudpickle"):
            if name.endswith("setstate"):
                return arguments[0].append(arguments[1:])
            kept = [each for each in kept if not _is_tracking_id(each)]
        elif cls.parts[1:] == ["CodeType"]:
            del kept[SOURCE_POSITION]
        return _stand_in(cls, *kept)

    def append(cls, item: Any) -> None:
        cls.parts.append(item)

    def __setitem__(cls, key: Any, value: Any) -> None:
        cls.parts.append({key: value})

    __setstate__ = append


def _is_tracking_id(value: Any) -> bool:
    """cloudpickle gives each class a random one."""
    return isinstance(value, str) and bool(re.fullmatch("[0-9a-f]{32}", value))


def _stand_in(*parts: Any, **keywords: Any) -> _StandIn:
    return _StandIn("StandIn", (), {"parts": [*parts, *keywords.items()], "__new__": _stand_in})


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _stand_in(f"{module}:{name}")


def _digest(value: Any, seen: dict[int, str]) -> str:
    if isinstance(value, bytes | bytearray):
        return hashlib.sha256(value).hexdigest()
    if not isinstance(value, _StandIn | dict | list | tuple | set | frozenset):
        return repr(value)
    if id(value) not in seen:
        seen[id(value)] = "itself"
        if isinstance(value, dict):
            keys = sorted(
                (_digest(key, seen), place, key) for place, key in enumerate(value) if key not in IGNORED_KEYS
            )
            parts = [f"{text}:{_digest(value[key], seen)}" for text, _, key in keys]
        elif isinstance(value, set | frozenset):
            parts = sorted(_digest(item, seen) for item in value)
        else:
            parts = [_digest(item, seen) for item in (value.parts if isinstance(value, _StandIn) else value)]
        seen[id(value)] = _hash([type(value).__name__, *parts])
    return seen[id(value)]


def _hash(parts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode(errors="backslashreplace")).hexdigest()
