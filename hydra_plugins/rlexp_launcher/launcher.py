from collections.abc import Sequence

from hydra.core.utils import JobReturn, JobStatus
from hydra_plugins.hydra_submitit_launcher import submitit_launcher


class RoleLauncher(submitit_launcher.BaseSubmititLauncher):
    """Hydra's submitit launcher makes one job of each sweep point. This one makes a learner job and collector jobs.

    Its task function takes a whole batch of points, since all are checked before any is submitted.
    """

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        batch = [list(overrides) for overrides in job_overrides]
        configs = (self.hydra_context.config_loader.load_sweep_config(self.config, overrides) for overrides in batch)
        objectives = self.task_function(configs, batch)
        # A failed point has an objective of minus infinity. FAILED, or NaN for Optuna, would end the sweep.
        return [
            JobReturn(overrides, status=JobStatus.COMPLETED, _return_value=objective)
            for overrides, objective in zip(batch, objectives, strict=True)
        ]
