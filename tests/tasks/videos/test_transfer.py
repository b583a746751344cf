"""`train.init_from` for videos: the reused parameters, and the source fold of each fold."""

from dataclasses import replace
from unittest.mock import Mock

import flax.linen as nn
import jax
import numpy as np
import pytest

from hoi_jax import InputError, load_config, register_component
from hoi_jax.data.videos.folds import Fold, create_folds
from hoi_jax.records import format_pair_name
from hoi_jax.tasks.videos import transfer
from hoi_jax.tasks.videos.held_out import get_key_set_name, select_unseen_clips
from hoi_jax.tasks.videos.metadata import VideoModelMetadata
from hoi_jax.tasks.videos.model import DENSE_STAGE, VideoModel
from hoi_jax.training.initialization import Initialization
from hoi_jax.training.parameter_matching import compute_shapes, flatten_params, format_matches
from hoi_jax.training.workdir import Workdir
from tests.tasks.videos.helpers import create_random_model, make_clip

pytestmark = pytest.mark.usefixtures("quick_compilation")


def match_schema(source, **changes):
    model = VideoModel(source.model.config, replace(source.model.schema, **changes))
    shapes = {path: values.shape for path, values in flatten_params(source.params).items()}
    return model, transfer.match_video_parameters(model, source.model.config, source.model.schema, shapes)


def test_new_labels_classes_parts_and_senders_preserve_the_predictions():
    clip = make_clip(0, 12, humans=1, features=True)
    overrides = {"loss.frame": 1.0, "model.causal": True}
    source = create_random_model(overrides=overrides, features=True, clips=[clip])
    schema = source.model.schema
    # Each new name precedes the others, so that every index changes.
    model, matches = match_schema(
        source,
        labels={"human": ["grab", "Idle", "lift", "reach"], "object": schema.labels["object"]},
        classes=["apple", *schema.classes],
        parts=schema.parts | {"human": ["arm", *schema.parts["human"]]},
        edges=[("human", "human"), *schema.edges],
    )
    source_params = flatten_params(source.params)
    values = {path: match.copy_values(source_params[path]) for path, match in matches.items() if match.reused_count}
    random_params = jax.tree.map(
        lambda leaf: np.ones(leaf.shape, "f"), jax.eval_shape(model.init_params, jax.random.key(0))
    )
    params = Initialization({"a": "b"}, {}, "", None, {"b": values}).merge_params("a", random_params)

    def compute_logits(model, params):
        video = model.resample_clip(clip)
        batch = video.build_batch(source.normalization, video.load_features())
        outputs = jax.jit(lambda params: model.compute_outputs(params, batch, DENSE_STAGE, {}))(params)
        heads = np.stack(
            [head["human"] for head in (outputs.recognition, outputs.anticipation, outputs.frame_recognition)]
        )
        return heads[..., -3:] - heads[..., -1:], outputs.boundary_logit["human"]

    for actual, expected in zip(
        compute_logits(model, params), compute_logits(source.model, source.params), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert "partial segment_level/human_recognition (new labels: grab)" in format_matches(matches, source_params)


def test_pair_messages_are_matched_by_sender():
    model = create_random_model(overrides={"model.network": "independent"}, features=True).model

    def create_model(sender, **changes):
        pair_widths = {format_pair_name(sender, "object"): 2}
        return VideoModel(model.config, replace(model.schema, pair_widths=pair_widths, **changes))

    source, target = create_model("human"), create_model("object", edges=[("object", "object")])
    matches = transfer.match_video_parameters(target, source.config, source.schema, compute_shapes(source.init_params))
    assert matches["encoder/pairs/object/kernel"].source_indices[0].tolist() == [*range(6), *[-1] * 6]


def test_user_defined_head_is_never_reused_for_other_labels():
    class PairedHead(nn.Module):
        label_count: int

        @nn.compact
        def __call__(self, x):
            hidden = nn.Dense(2 * self.label_count, name="pairs")(nn.Dense(4, name="shared")(x))
            return nn.Dense(self.label_count, name="output")(x) + hidden[..., ::2]

    register_component("videos", "head", "paired")(lambda label_count: PairedHead(label_count))
    source = create_random_model(overrides={"model.head": "paired", "model.network": "independent"})
    _, matches = match_schema(source, labels=source.model.schema.labels | {"human": ["lift", "reach", "wave"]})
    assert matches["human_recognition/output/kernel"].source_indices[1].tolist() == [1, 2, -1]
    assert matches["human_recognition/pairs/kernel"].reused_count == 0
    assert matches["human_recognition/shared/kernel"].reused_count == 12 * 4


@pytest.fixture
def plan_transfer(monkeypatch):
    """Plans the transfer from a source of videos 0 to 5, by the subjects a, b and c."""
    config = load_config("assign_boxes", {"data.validation_fraction": 0.25})
    source_clips = [make_clip(seed, subjects="abc"[seed % 3]) for seed in range(6)]
    source_folds = create_folds(source_clips, config.data)
    model = create_random_model(overrides={"model.network": "independent"}).model
    monkeypatch.setattr(transfer, "load_video_metadata", lambda _: VideoModelMetadata(model.schema, source_folds, {}))

    def plan_for_clips(clips, trained_folds, folds=None, fingerprint="source"):
        source = Mock(Workdir, path="source", config=model.config, manifest={"fingerprint": fingerprint})
        source.list_trained_folds.return_value = trained_folds
        source.load_example_keys.return_value = transfer.compute_run_keys(source_folds, source_clips)
        return transfer.plan_video_transfer(model, folds or create_folds(clips, config.data), clips, source)

    return plan_for_clips


def test_each_fold_starts_from_a_fold_that_has_not_seen_its_subject(plan_transfer):
    clips = [make_clip(seed, subjects="bcd"[seed % 3]) for seed in range(10, 16)]
    plan = plan_transfer(clips, ["a", "b", "none"])
    assert plan.source_folds == {"b": "b", "d": "none", "none": "none"}
    assert "trained on the subjects of the test videos video_10" in plan.fold_errors["c"]
    # On other data, fold d must skip the source's videos, and new videos of the source's subjects.
    other_clips = [make_clip(0), make_clip(20, subjects="a"), make_clip(21, subjects="d")]
    unseen_clips = select_unseen_clips("d", plan.key_sets[get_key_set_name("d")], other_clips)
    assert [clip.name for clip in unseen_clips] == ["video_21"]


def test_source_videos_are_not_held_out(plan_transfer):
    clips = [make_clip(seed) for seed in (0, 10)]
    folds = {"test": Fold(["video_10"], test=["video_0"]), "val": Fold(["video_10"], val=["video_0"])}
    errors = plan_transfer(clips, ["none"], folds).fold_errors
    assert "test videos video_0" in errors["test"] and "validation videos video_0" in errors["val"]
    assert plan_transfer(clips, ["a", "b", "none"], folds).source_folds == {"test": "a", "val": "a"}


def test_imported_source_is_trusted_only_for_its_held_out_subject(plan_transfer):
    clips = [make_clip(10, subjects="a"), make_clip(11, subjects="d")]
    plan = plan_transfer(clips, ["a"], fingerprint=None)
    assert (plan.source_folds, list(plan.fold_errors), plan.key_sets) == ({"a": "a", "none": "a"}, ["d"], None)


def test_source_of_raw_features_requires_raw_features(monkeypatch):
    model = create_random_model(overrides={"model.network": "independent"}, features=True).model
    monkeypatch.setattr(transfer, "load_video_metadata", lambda _: VideoModelMetadata(model.schema, {}, {}))
    with pytest.raises(InputError, match=r"raw features\. Set data\.standardize=False"):
        transfer.plan_video_transfer(model, {}, [], Mock(Workdir, path="source", config=model.config))
