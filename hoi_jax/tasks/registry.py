"""Maps `config.task` to its implementation."""

from ml_collections import ConfigDict

from hoi_jax.tasks.images.task import ImageTask
from hoi_jax.tasks.videos.task import VideoTask
from hoi_jax.training.task import Task

TASKS: dict[str, Task] = {"images": ImageTask(), "videos": VideoTask()}


def get_task(config: ConfigDict) -> Task:
    """Looks up the task of a config.

    Args:
        config: A loaded config.

    Returns:
        The task that `config.task` names.
    """
    return TASKS[config.task]
