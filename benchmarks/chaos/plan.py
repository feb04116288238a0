"""Which faults a run gets."""

import itertools
import random

from chaos.trial import Fault, Setting

SETTINGS = [Setting(*each) for each in itertools.product(("ppo", "dqn"), ("rpc", "gloo"), (1, 2))]
SETTINGS += [Setting("ppo", "rpc", 1, "slow"), Setting("dqn", "gloo", 2, "slow"), Setting("ppo", "gloo", 2, "agents")]
MOMENTS = {
    "collector": ("any time", "joining", "sending"),
    "learner": ("any time", "joining", "sending", "checkpointing"),
}
KINDS = [
    *(Fault(who, what, when) for who in MOMENTS for what in ("kill", "pause", "freeze") for when in MOMENTS[who]),
    *(Fault("stray", what) for what in ("close", "noise", "http", "linger")),
    Fault("launcher", "kill with learner"),
]


def plan(seed: int, count: int) -> list[Fault]:
    """`count` faults, all different while they last. The launcher dies last, since it is what replaces the others."""
    kinds = random.Random(seed).sample(KINDS, len(KINDS))
    return [*itertools.islice(itertools.cycle(kinds), count - 1), Fault("launcher", "kill")]
