"""Networks as pure functions of flat parameters, and the one optimiser step."""
