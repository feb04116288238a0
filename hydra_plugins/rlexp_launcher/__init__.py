"""rlexp's launcher. Hydra requires it to live under `hydra_plugins`, and imports it in every program, so it is thin."""
