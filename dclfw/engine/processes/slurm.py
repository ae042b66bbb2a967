"""Handing a job back to SLURM."""

import os
import subprocess

from dclfw.base.errors import log


def job_id() -> str:
    """Return the name of this job, or of this task of a job array, as ``scontrol`` takes it."""
    if array := os.environ.get("SLURM_ARRAY_JOB_ID"):
        return f"{array}_{os.environ.get('SLURM_ARRAY_TASK_ID')}"
    return os.environ.get("SLURM_JOB_ID", "")


def is_requeued() -> bool:
    """Tell whether SLURM has started this job before."""
    return os.environ.get("SLURM_RESTART_COUNT", "0") != "0"


def requeue() -> None:
    """Ask SLURM to run this job again."""
    try:
        subprocess.run(["scontrol", "requeue", job_id()], check=True, timeout=60)
    except (OSError, subprocess.SubprocessError) as error:
        log.warning("The job could not be requeued, so submit it again: %s", error)
    else:
        log.info("The job %s is requeued.", job_id())
