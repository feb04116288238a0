"""Named in `imports`, this gives each process of a run the stand-in, unless its GPUs are hidden."""

import os

from tests.devices.stand_in import standing_in

if os.environ.get("CUDA_VISIBLE_DEVICES") != "":
    (_entered := standing_in()).__enter__()
