"""The `hoi-jax train` command."""

from typing import Any

import hoi_jax
from hoi_jax.cli.parameters import create_command
from hoi_jax.config import list_config_names
from hoi_jax.io.files import PathLike


@create_command(hoi_jax.train, details=f"Configs: {', '.join(list_config_names())}")
def run_train(
    config: PathLike | None = None,
    distributed: bool = False,
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
    **options: Any,
) -> None:
    """Joins a multi-host run if requested, and trains.

    Args:
        config: The name of a config, or a config file. By default, finetune_image for the photos of detect or extract,
            boxes_image for other images, and boxes_video for videos.
        distributed: Train on several hosts of Slurm, MPI or a TPU pod. Run the same command on each host.
        coordinator: On other clusters, the HOST:PORT of process 0.
        processes: With `coordinator`, the number of processes.
        process_id: With `coordinator`, the index of this process, from 0.
        **options: The arguments of `hoi_jax.train`.
        overrides: Overrides a config key, such as seed, train.epochs, train.batch_size or train.learning_rate.
    """
    if distributed or (coordinator, processes, process_id) != (None, None, None):
        from hoi_jax.training.distributed import initialize_distributed

        initialize_distributed(coordinator, processes, process_id)
    hoi_jax.train(config=config, **options)
