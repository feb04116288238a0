"""These tests run on the stand-in. With RLEXP_REAL_GPU=1, as `make test-gpu` sets it, they run on CUDA."""

import os

import pytest
import torch

from tests.devices import stand_in

IS_REAL = bool(os.environ.get("RLEXP_REAL_GPU"))


@pytest.fixture
def gpu():
    if IS_REAL:
        assert torch.cuda.is_available(), f"torch {torch.__version__} sees no GPU"
        yield
    else:
        with stand_in.standing_in():
            yield


@pytest.fixture
def gpu_in_jobs():
    return [] if IS_REAL else ["imports=[tests.devices.in_every_job]"]
