"""Messages as bytes: a JSON header and named arrays, signed with the run's token. Nothing is unpickled.

HMAC-SHA256 of the rest (32 bytes) | length of the header (4) | header | safetensors, if there are arrays
"""

import hmac
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor

from rlexp.core.errors import RunError

PROTOCOL = 2


class Message(NamedTuple):
    header: dict[str, Any]
    arrays: Mapping[str, np.ndarray] = {}


Handler = Callable[[Message], Message]


class LinkError(ConnectionError):
    """The other side cannot be reached at the moment. Dialling again may help."""


class RefusedError(RunError):
    """The other side has refused this caller, and dialling again will not help."""


class BadSignatureError(LinkError):
    """The message was signed with another token, or was damaged."""


def encode(message: Message, token: str) -> bytes:
    header = json.dumps(message.header).encode()
    arrays = {name: np.asarray(array, order="C") for name, array in message.arrays.items()}
    body = b"".join([len(header).to_bytes(4, "little"), header, safetensors.numpy.save(arrays) if arrays else b""])
    return _sign(body, token) + body


def decode(data: bytes, token: str) -> Message:
    if not hmac.compare_digest(data[:32], _sign(memoryview(data)[32:], token)):
        raise BadSignatureError("a message was not signed with this run's token")
    end = 36 + int.from_bytes(data[32:36], "little")
    arrays = safetensors.numpy.load(data[end:]) if len(data) > end else {}
    return Message(json.loads(data[36:end]), arrays)


def _sign(body: bytes | memoryview, token: str) -> bytes:
    return hmac.digest(token.encode(errors="surrogateescape"), body, "sha256")


def as_tensor(data: bytes) -> Tensor:
    """Wrap bytes in a tensor, which is what torch's transports carry."""
    return torch.from_numpy(np.frombuffer(data, np.uint8).copy())


def as_bytes(tensor: Tensor) -> bytes:
    return tensor.numpy().tobytes()
