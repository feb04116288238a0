"""Name this module in `imports`, and the learner gives up on a silent collector within seconds."""

from rlexp.collect import dispatcher

dispatcher.GRACE_S = dispatcher.WATCHDOG_S = 3.0
