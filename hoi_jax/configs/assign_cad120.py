"""ASSIGN on CAD-120, with the released settings: both stages, leave-one-subject-out.

    hoi-jax train --config assign_cad120 --data D --workdir W

Every video config starts from this one.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            "task": "videos",
            "seed": 0,
            "data": {
                "fps": 10.0,  # steps per second
                "track_timeout_seconds": 1e6,  # how long an unobserved entity keeps its state; here, to the end
                "folds": (),  # held-out subjects, several joined by "+"; by default, each one in turn
                "validation_fraction": 0.1,  # of a fold's training videos
                "test_fraction": 0.2,  # for data without subjects
                "standardize": True,  # each feature, on the fold's training videos; the released code does not
                "cache_gb": 4.0,  # Decoded data is cached up to this size; the remainder is reread each epoch.
            },
            "augment": {
                "mirror": False,
                "swap_parts": False,  # left with right, or hand_1 with hand_2
                "speed": 0.0,  # 0.2 draws factors from 1 / 1.2 to 1.2; the next three work alike
                "scale": 0.0,  # of the scene
                "aspect": 0.0,  # of each axis
                "size": 0.0,  # of each box
                "rotation": 0.0,  # radians
                "shift": 0.0,  # in deviations of the scene's box centers, as are the next two
                "offset": 0.0,  # of each box, constant over its steps
                "jitter": 0.0,  # of each box at each step
            },
            "model": {
                "network": "assign",  # or its "frame_level" alone, or the "independent" or "relational" BiRNN
                "cell": "gru",  # These three and the network also take the name of a registered component.
                "message_function": "attention",
                "head": "linear",
                "hidden": 512,
                "messages": True,
                "dropout": 0.0,  # of the encoder's inputs
                "causal": False,
                "delay": 0,  # steps by which a causal model's outputs lag its inputs, so that it sees ahead
                "pooling": False,  # The segment level takes each segment's mean context, instead of its last.
                "appearance": True,  # where the data has features
                "geometry": False,  # It is also used where the data has no features.
                "geometry_width": 64,
                "neighbours": 6,  # other entities' parts that each part is related to
                "precision": "float32",  # or "tensorfloat32", on a GPU; or "bfloat16", for matrix products only
            },
            "gate": {
                "function": "threshold",  # or a registered gate
                "threshold": 0.1,
                "peaks": True,  # Only local maxima become boundaries.
                "noise": "constant",  # Gumbel noise in training; or "annealed" to 0 by mid-stage, or "none"
                "teacher_forcing": 0.0,  # the probability that an entity trains on its annotated boundaries
                "use_logits": True,  # If False, the gate fires on its noise alone.
            },
            "loss": {
                "function": "assign",  # or a registered loss
                "extra": (),  # registered losses to add
                "boundary": 1.0,
                "anticipation": 1.0,
                "frame": 0.0,  # Above 0, the frame level also predicts labels, and both levels are combined.
                "balance": 0.0,  # A label's weight is its frequency to the power of -balance.
                "sigma": 4.0,  # steps by which true boundaries are smoothed
                "noisy_boundary": True,  # The boundary loss sees the logits with their noise.
            },
            "train": {
                "init_from": "",  # a work directory whose parameters to fine-tune
                "stages": ("dense", "learned"),  # by their boundaries: at every step, predicted, or "given"
                "epochs": 40,  # per stage
                "window": 0,  # steps: train on random windows of this length; 0: on full videos
                "batch_size": 16,  # videos, or windows
                "min_batches": 1,  # per epoch; batches shrink to reach it
                "learning_rate": 1e-3,
                "schedule": "constant",  # or "cosine", with a warm-up
                "weight_decay": 0.0,
                "clip_norm": 0.0,  # 0: no clipping
                "average": 0.0,  # per-step decay of a moving average of the parameters; 0: no averaging
                "select": "loss",  # keep the epoch of the best validation loss, or "score" (F1@k), or the "last"
                "min_validation_count": 5,  # With fewer validation videos, a new run keeps the last epoch.
                "max_shapes": 4,  # batch shapes, and so compilations
                "checkpoint_seconds": 120.0,
            },
            "predict": {
                # Replaces the training noise: a fixed "dither", "none", or seeded "random" as in the released code.
                "noise": "dither",
                "frame_weight": 0.5,  # the frame level's share where both levels are combined
                "combine_levels": False,  # as `loss.frame` does, but for known segments, at their first step
                "switch_cost": 0.0,  # log-probability, summed over steps, that each change of label must gain
                "interpolate": False,  # between steps, so that a segment can end within one
                # Whether an entity has labels while out of view: "always" (within the track timeout), "never", or
                # "auto", which is only for objects, and only if the training labels cover hidden objects.
                "label_absent": "always",
                "max_gap_seconds": 1.5,  # An entity counts as present between observations that are this close.
            },
        }
    )
