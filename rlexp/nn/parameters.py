"""Named parameters as views into one flat buffer."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

Params = Mapping[str, Tensor]
Batch = Mapping[str, Tensor]


class FlatParameters:
    """Keeps all parameters in one vector, `flat`, so that copying, clipping or optimising them is one operation."""

    def __init__(self, initial: Params, device: torch.device) -> None:
        self._shapes = {name: value.shape for name, value in initial.items()}
        self._sizes = [value.numel() for value in initial.values()]
        self.flat = torch.cat([value.reshape(-1) for value in initial.values()]).to(device)
        self.named = self.views(self.flat)

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        """Split a vector that is laid out like `flat` into named views."""
        pieces = flat.split(self._sizes)
        return {name: piece.view(shape) for (name, shape), piece in zip(self._shapes.items(), pieces, strict=True)}

    def state_dict(self) -> dict[str, Tensor]:
        return dict(self.named)

    def load_state_dict(self, state: Params) -> None:
        for name, view in self.named.items():
            if state[name].shape != view.shape:
                raise ValueError(f"{name} has shape {list(state[name].shape)}, not {list(view.shape)}")
            view.copy_(state[name])


class TargetParameters(FlatParameters):
    """A copy of some of `source`'s parameters, which changes only when it is told to `follow` them."""

    def __init__(self, source: FlatParameters, names: Iterable[str]) -> None:
        super().__init__({name: source.named[name] for name in names}, source.flat.device)
        places = source.views(torch.arange(len(source.flat), device=source.flat.device))
        index = torch.cat([places[name].reshape(-1) for name in self.named])
        # A slice is a view, and so much faster than an index.
        self.place = slice(int(index[0]), int(index[-1]) + 1) if (index.diff() == 1).all() else index
        self.source = source

    def follow(self, share: float = 1.0) -> None:
        """Move this share of the way to the source's values: Polyak averaging, or with 1 a copy."""
        self.flat.lerp_(self.source.flat[self.place], share)


def detached(params: Params) -> dict[str, Tensor]:
    """The same parameters with no gradient, so that a loss treats them as constants."""
    return {name: value.detach() for name, value in params.items()}
