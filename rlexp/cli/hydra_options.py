"""rlexp's options of Hydra's own groups."""

from hydra.core.config_store import ConfigStore

PLUGINS = "hydra_plugins.rlexp_launcher"
SAMPLERS = {"tpe": "TPESampler", "random": "RandomSampler", "cmaes": "CmaEsSampler", "nsgaii": "NSGAIISampler"}
OPTUNA = {
    "_target_": f"{PLUGINS}.sweeper.OptunaSweeper",
    "defaults": [{"sampler": "tpe"}],
    "direction": "maximize",
    "n_trials": 20,
    "n_jobs": 2,
    **dict.fromkeys(("storage", "study_name", "params", "custom_search_space")),
}


def store_hydra_options() -> None:
    store = ConfigStore.instance()
    store.store("rlexp", {"_target_": f"{PLUGINS}.launcher.RoleLauncher"}, "hydra/launcher")
    store.store("optuna", OPTUNA, "hydra/sweeper")
    for name, sampler in SAMPLERS.items():
        store.store(name, {"_target_": f"optuna.samplers.{sampler}", "seed": None}, "hydra/sweeper/sampler")
    store.store("grid", {"_target_": "optuna.samplers.GridSampler", "_partial_": True}, "hydra/sweeper/sampler")
