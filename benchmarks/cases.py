"""Every benchmark, by name."""

from collections.abc import Callable
from functools import partial

from benchmarks import commands, recipes, steps
from benchmarks.case import Command, Directories, Timing

_BFLOAT16 = {"model.precision": "bfloat16"}
_SCALED = (
    "prepare_images",
    "prepare_videos",
    "train_images",
    "train_videos",
    "score_images",
    "score_videos",
    "stream_labels",
    "stream_tracks",
)

_GENERATED: dict[str, Callable[[Directories], Timing | Command]] = {
    "assign-step-unpadded": partial(steps.measure_assign_step, "assign_cad120", steps.generate_unpadded_videos),
    "assign-step-bimanual": partial(steps.measure_assign_step, "assign_bimanual", steps.generate_bimanual_videos),
    "assign-forward-one": steps.measure_assign_forward,
    "assign-inference-one": partial(
        steps.measure_assign_inference, "assign_bimanual", partial(steps.generate_bimanual_videos, count=1)
    ),
    "stream-30fps": partial(steps.measure_stream, 30.0),
    "stream-5fps": partial(steps.measure_stream, 5.0),
    "help": commands.print_help,
    "predict-image": commands.predict_image,
    "predict-video-10s": partial(commands.predict_video, 10, 2),
    "predict-video-2h": partial(commands.predict_video, 7200, 1),
}
CASES_WITHOUT_DATA = {"matmul", *_GENERATED}
CASES: dict[str, Callable[[Directories], Timing | Command]] = {
    "matmul": steps.measure_matmul,
    "assign-step-cad120": partial(steps.measure_assign_step, "assign_cad120", steps.sample_cad120),
    "assign-step-cad120-bfloat16": partial(
        steps.measure_assign_step, "assign_cad120", steps.sample_cad120, **_BFLOAT16
    ),
    "assign-inference-cad120": partial(steps.measure_assign_inference, "assign_cad120", steps.sample_cad120),
    "assign-inference-cad120-bfloat16": partial(
        steps.measure_assign_inference, "assign_cad120", steps.sample_cad120, **_BFLOAT16
    ),
    "assign-inference-cad120-true-ends": partial(
        steps.measure_assign_inference, "assign_cad120", steps.sample_cad120, stage="given"
    ),
    "assign-epoch": steps.measure_assign_epoch,
    "acp-step": steps.measure_acp_step,
    "acp-inference": steps.measure_acp_inference,
    **{
        f"{prefix}-{config.replace('_', '-')}": partial(measure, config)
        for prefix, measure in (
            ("host", recipes.measure_host_time),
            ("compile", recipes.measure_compilation),
            ("train", recipes.build_train_command),
        )
        for config in ("boxes_image", "boxes_video")
    },
    **_GENERATED,
    **{
        f"{name.replace('_', '-')}-{copies}x": partial(getattr(commands, name), copies)
        for name in _SCALED
        for copies in (1, 10)
    },
}
