"""Another framework's arrays, by DLPack."""

from typing import Any

import numpy as np


def to_numpy(array: Any) -> np.ndarray:
    """On the CPU it shares the array's memory. From a GPU it is a copy, since fragments are made on the host."""
    import torch

    return torch.from_dlpack(array).cpu().numpy()
