"""Size limits of a video after it is resampled to the model's step rate."""

from hoi_jax.data.videos.examples import ResampledVideo
from hoi_jax.errors import InputError
from hoi_jax.limits import MAX_ATTENTION_WEIGHTS, MAX_ENTITY_STEPS, MAX_FRAMES, MAX_STEPS


def check_step_count(video_name: str, frame_count: int, stride: float) -> None:
    """Raises InputError if `frame_count` frames, at `stride` frames per step, exceed a limit.

    Args:
        video_name: The video's name, for the message.
        frame_count: The video's length or, in a stream, the number of frames that one call advances by.
        stride: The video's fps divided by the config's `data.fps`.
    """
    if frame_count > MAX_STEPS * stride or stride > MAX_FRAMES:
        raise InputError(
            f"{video_name} has {frame_count:,} frames at {stride:g} frames per step. The limits are {MAX_STEPS:,} steps"
            f" and {MAX_FRAMES:,} frames per step. Check its fps and the config's data.fps, or split the video."
        )


def check_video_size(video: ResampledVideo) -> None:
    """Raises InputError if a video's arrays would exceed a limit.

    Args:
        video: The video, before any of its arrays is accessed.
    """
    check_step_count(video.clip.name, video.clip.frames, video.stride)
    if video.step_count * (lane_count := sum(video.lane_counts)) > MAX_ENTITY_STEPS:
        raise InputError(
            f"{video.clip.name} has {video.step_count:,} steps and up to {lane_count:,} simultaneous entities. The "
            f"limit of their product is {MAX_ENTITY_STEPS:,}. Split the video, or use `predict_stream`."
        )


def is_attention_within_limit(video: ResampledVideo, entity_count: int) -> bool:
    """Tests whether a video's attention weights can be returned.

    Args:
        video: The video.
        entity_count: The number of entities whose weights are requested.

    Returns:
        Whether their number is at most MAX_ATTENTION_WEIGHTS.
    """
    return video.step_count * max(entity_count, sum(video.lane_counts)) ** 2 <= MAX_ATTENTION_WEIGHTS
