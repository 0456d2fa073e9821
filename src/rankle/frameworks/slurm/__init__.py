"""Slurm, whose steps can launch ranks."""

from rankle.knowledge.framework import Framework, RankVariables, Scheduler

FRAMEWORK = Framework(
    schedulers=(
        Scheduler(
            "slurm",
            "SLURM_JOB_ID",
            "SLURMD_NODENAME",
            exclusion="sbatch --exclude={hosts}",
            log_names=r"\bslurm[-_](\d{1,12}(?:_\d+)?)\.(?:out|err|log)\b",
        ),
    ),
    launchers=(r"slurmstepd:?",),
    job_variables=("SLURM_JOB_ID",),
    rank_variables=(
        RankVariables("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"),
    ),
)
