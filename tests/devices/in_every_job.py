"""Named in `imports`, this gives each process of a run the stand-in."""

from tests.devices.stand_in import standing_in

(_entered := standing_in()).__enter__()
