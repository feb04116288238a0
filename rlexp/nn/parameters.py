"""Named parameters as views into one flat buffer."""

from collections.abc import Mapping

import torch
from torch import Tensor

Params = Mapping[str, Tensor]


class FlatParameters:
    """Copying, averaging, clipping and optimising all parameters is then one operation on `flat`."""

    def __init__(self, initial: Params, device: torch.device) -> None:
        self._shapes = {name: value.shape for name, value in initial.items()}
        self._sizes = [value.numel() for value in initial.values()]
        self.flat = torch.cat([value.reshape(-1) for value in initial.values()]).to(device)
        self.named = self.views(self.flat)

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        """Name the parts of any vector that is laid out like `flat`."""
        pieces = flat.split(self._sizes)
        return {name: piece.view(shape) for (name, shape), piece in zip(self._shapes.items(), pieces, strict=True)}

    def copy(self) -> "FlatParameters":
        return FlatParameters(self.named, self.flat.device)

    def state_dict(self) -> dict[str, Tensor]:
        return dict(self.named)

    def load_state_dict(self, state: Params) -> None:
        for name, view in self.named.items():
            if state[name].shape != view.shape:
                raise ValueError(f"{name} has shape {list(state[name].shape)}, not {list(view.shape)}")
            view.copy_(state[name])


def detached(params: Params) -> dict[str, Tensor]:
    """The same parameters, as constants of a loss."""
    return {name: value.detach() for name, value in params.items()}
