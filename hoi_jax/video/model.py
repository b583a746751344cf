"""The ASSIGN network (Fig. 2)."""

# The empty defaults of `Outputs` are never mutated.
# ruff: noqa: RUF012

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax

from hoi_jax.video.attention import Attention
from hoi_jax.video.encoder import Inputs
from hoi_jax.video.frame_level import FrameLevel
from hoi_jax.video.heads import apply_heads
from hoi_jax.video.lanes import BACKWARD, ByKind, CellValues, Features, Lanes, Scalars
from hoi_jax.video.pooling import create_totals, pool_segments
from hoi_jax.video.recurrence import Carry, States
from hoi_jax.video.scan import broadcast_segment_values
from hoi_jax.video.segment_level import SegmentLevel
from hoi_jax.video.spec import NetworkSpec

# Maps a kind and its boundary logits to the gate u, which must be 1 at each entity's last step.
type GateFunction = Callable[[str, CellValues], CellValues]


class Outputs(NamedTuple):
    """The outputs of a video network or of one of its levels. A field that it does not compute is empty."""

    recognition: Features = {}  # log-probabilities of the current label, for the labeled kinds
    anticipation: Features = {}  # log-probabilities of the next segment's label
    boundary_logit: Scalars = {}  # without noise
    boundary: Scalars = {}  # the gate u
    attention: dict[str, Attention] = {}  # keyed by "frame", or by the segment level's direction
    context: Features = {}  # the input of the segment level
    carry: States = {}  # one level's final states, to continue each direction in another chunk
    frame_recognition: Features = {}  # log-probabilities from the frame level alone


class FrameHead(nn.Module):
    """Computes label log-probabilities from the frame level's context."""

    spec: NetworkSpec

    @nn.compact
    def __call__(self, context: Features) -> Features:
        return apply_heads(self, self.spec.heads, context)


class Assign(nn.Module):
    """The encoder, the frame level, the gate and the segment level."""

    encoder: nn.Module  # maps the observations to one vector per cell
    spec: NetworkSpec
    has_frame_head: bool = False  # whether to compute `frame_recognition`, which is not in the paper
    has_pooling: bool = False  # whether the segment level takes the mean context of each segment, likewise

    def setup(self) -> None:
        self.frame_level = FrameLevel(self.spec)
        self.segment_level = SegmentLevel(self.spec)
        self.frame_head = FrameHead(self.spec)

    def __call__(self, inputs: Inputs, lanes: ByKind[Lanes], gate: GateFunction) -> Outputs:
        """Runs both levels, and gives each step the labels of its segment. See `label_frames` for the arguments."""
        frames = self.label_frames(inputs, lanes, gate)
        segments = self.label_segments(frames.context, lanes, frames.boundary)
        recognition, anticipation = (
            {kind: broadcast_segment_values(log_prob, frames.boundary[kind] > 0.5) for kind, log_prob in head.items()}
            for head in (segments.recognition, segments.anticipation)
        )
        outputs = frames._replace(recognition=recognition, anticipation=anticipation, context={}, carry={})
        return outputs._replace(attention=frames.attention | segments.attention)

    def label_frames(self, inputs: Inputs, lanes: ByKind[Lanes], gate: GateFunction, carry: Carry = None) -> Outputs:
        """Runs the encoder, the frame level and the gate.

        Args:
            inputs: Each kind's observations.
            lanes: Each kind's occupancy.
            gate: Decides the boundaries from their logits.
            carry: The frame level's initial states, if the steps are a chunk of a video. Segments then extend beyond
                the chunk, so pooling the context is left to the caller.

        Returns:
            Every field except `recognition` and `anticipation`.
        """
        context, logits, attention, final = self.frame_level(self.encoder(inputs), lanes, carry)
        boundary = {kind: gate(kind, logits[kind]) for kind in logits}
        frame_recognition = self.frame_head(context) if self.has_frame_head else {}
        if self.has_pooling and carry is None:
            # The straight-through gradient would omit the gate's main effect, which is on the pooled steps.
            boundary = jax.lax.stop_gradient(boundary)
            context = {
                kind: pool_segments(create_totals(x, lanes[kind]), boundary[kind] > 0.5) for kind, x in context.items()
            }
        return Outputs({}, {}, logits, boundary, {"frame": attention}, context, final, frame_recognition)

    def label_segments(self, context: Features, lanes: ByKind[Lanes], gate: Scalars, carry: Carry = None) -> Outputs:
        """Runs the segment level. The caller may omit the steps at which no gate fires and no entity starts.

        Args:
            context: The `context` of `label_frames`.
            lanes: Each kind's occupancy.
            gate: The `boundary` of `label_frames`.
            carry: The segment level's initial states.

        Returns:
            `recognition` and `anticipation`, which are valid where the gate fires, and `attention` and `carry`.
        """
        recognition, anticipation, attention, final = self.segment_level(context, lanes, gate, carry)
        if self.has_pooling and self.has_frame_head and BACKWARD not in self.spec.directions:
            # A stream keeps no per-step labels to combine with, so the frame head labels the mean context instead.
            pooled = self.frame_head(context)
            recognition = {kind: nn.log_softmax((recognition[kind] + pooled[kind]) / 2) for kind in recognition}
        return Outputs(recognition, anticipation, attention=attention, carry=final)
