"""Simulators outside rlexp: the HTTP gateway, and its client."""
