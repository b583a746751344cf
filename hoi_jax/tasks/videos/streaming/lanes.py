"""Assigns the entities of a stream to lanes, and records the latest box of each part."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hoi_jax.data.bucketing import pad_rows, round_up_size
from hoi_jax.data.videos.features import BoxSequence, compute_backward_motion, corners_to_center_size
from hoi_jax.data.videos.schema import Schema

# Each new lane count costs a compilation, so the counts start at what most scenes need, and then double.
_INITIAL_LANE_COUNTS = {"human": 2, "object": 4}


class BoxObservation(NamedTuple):
    """One box of a frame, as in a row of a tracks file."""

    entity: str
    kind: str  # "human" or "object"
    box: Sequence[float]  # x1, y1, x2, y2, and z1, z2 in 3D
    class_name: str = ""
    part: str = ""


class LaneTable(NamedTuple):
    """One kind's lanes. Updates return a new table, so that an earlier stream state stays valid."""

    entities: tuple[str | None, ...]  # None for a free lane
    first: Bool[np.ndarray, " lanes"]  # whether the entity started at the current step
    observed_step: Int[np.ndarray, " lanes"]  # the step of the entity's latest observation
    entity_class: Int[np.ndarray, " lanes"]  # -1 if unknown
    center_size: Float[np.ndarray, "lanes parts corners"]  # each part's latest box, or NaN
    box_step: Int[np.ndarray, "lanes parts"]  # the step of that box

    @property
    def is_active(self) -> Bool[np.ndarray, " lanes"]:
        return np.array([entity is not None for entity in self.entities])


def create_lane_table(kind: str, schema: Schema) -> LaneTable:
    """Creates a table without entities.

    Args:
        kind: The entity kind.
        schema: The model's schema.

    Returns:
        A table whose lanes are all free.
    """
    count = _INITIAL_LANE_COUNTS[kind]
    box_step = np.zeros((count, len(schema.parts[kind])), int)
    boxes, entity_class = np.zeros((*box_step.shape, schema.corners), np.float32), np.full(count, -1, np.int32)
    return LaneTable((None,) * count, np.zeros(count, bool), np.zeros(count, int), entity_class, boxes, box_step)


def assign_lanes(table: LaneTable, observed: Collection[str], step: int, timeout_steps: int) -> LaneTable:
    """Frees the lanes of entities that timed out, and assigns a lane to each new entity.

    Args:
        table: The table of the previous step.
        observed: The entities that have a box at this step.
        step: The step index.
        timeout_steps: An entity times out when its latest observation is more than this many steps old.

    Returns:
        The updated table, with more lanes if necessary.
    """
    entities = [
        entity if entity in observed or step - observed_step <= timeout_steps else None
        for entity, observed_step in zip(table.entities, table.observed_step.tolist(), strict=True)
    ]
    new_entities = [entity for entity in observed if entity not in entities]
    if (extra_count := len(new_entities) - entities.count(None)) > 0:
        lane_count = round_up_size(len(entities) + extra_count, 1, per_octave=1)
        entities += [None] * (lane_count - len(entities))
        _, *arrays = table
        table = LaneTable._make([(), *(pad_rows(values, lane_count) for values in arrays)])
    first = np.zeros(len(entities), bool)
    for entity in new_entities:
        lane = entities.index(None)
        entities[lane], first[lane] = entity, True
    observed_step = np.where([entity in observed for entity in entities], step, table.observed_step)
    table = table._replace(entities=tuple(entities), first=first, observed_step=observed_step)
    if not new_entities:
        return table
    center_size = np.where(first[:, None, None], np.nan, table.center_size)
    return table._replace(center_size=center_size, entity_class=np.where(first, -1, table.entity_class))


def update_boxes(
    table: LaneTable, observations: Sequence[BoxObservation], step: int, schema: Schema, pixel_scale: float
) -> tuple[LaneTable, BoxSequence]:
    """Records one step's boxes. An entity keeps the first of its classes that is in the schema.

    Args:
        table: The result of `assign_lanes` for this step.
        observations: The boxes of the table's kind.
        step: The step index.
        schema: The model's schema.
        pixel_scale: The factor that converts the video's pixels to those of the training videos.

    Returns:
        The updated table, and the step's boxes and motion by lane.
    """
    corners, entity_class = np.full_like(table.center_size, np.nan), table.entity_class.copy()
    for entity, kind, box, class_name, part in observations:
        lane = table.entities.index(entity)
        if entity_class[lane] < 0:
            entity_class[lane] = schema.get_class_index(class_name)
        if part in schema.parts[kind]:
            corners[lane, schema.parts[kind].index(part)] = box
    boxes = corners_to_center_size(corners) * pixel_scale
    change = compute_backward_motion(np.stack([table.center_size, boxes]).reshape(2, -1, schema.corners))[1]
    motion = (change.reshape(boxes.shape) / np.maximum(step - table.box_step, 1)[..., None]).astype(np.float32)
    is_nan = np.isnan(boxes)
    latest, box_step = np.where(is_nan, table.center_size, boxes), np.where(is_nan[..., 0], table.box_step, step)
    table = table._replace(entity_class=entity_class, center_size=latest, box_step=box_step)
    return table, BoxSequence(boxes[None], motion[None], entity_class[None])
