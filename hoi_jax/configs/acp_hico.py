"""ACP on HICO-DET: hierarchical head, distillation and post-processing (Table 1, last row).

    hoi-jax train --config acp_hico --data D --workdir W --config.model.word_vectors=glove.6B.300d.txt

Every image config starts from this one. Sizes and weights that the paper omits are those of its released code.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            "task": "images",
            "seed": 0,
            "data": {
                "min_score": 0.01,  # Boxes must score higher.
                "max_per_class": 10,  # boxes per image
                "negatives_per_positive": 1000,  # (pair, verb) rows per image
                "validation_fraction": 0.1,  # of the training images, if no validation split was prepared
                "unseen": "",  # for zero-shot: rf-uc, nf-uc, uo, uv, or a CSV file of classes
                "cache_gb": 4.0,  # Decoded data is cached up to this size; the remainder is reread each epoch.
            },
            "priors": {
                "source": "",  # annotations to count instead of the training labels
                "level": "image",  # or "pair"
                "max_anchors": 0,  # 0: no limit
                "alpha": 1.8,  # Eq. 15
                "beta": 0.2,
            },
            "model": {
                "network": "acp",  # or a registered network
                "head": "hierarchical",  # or "sum", "flat", "multitask", "two_stream", or a registered head
                "width": 512,
                "depth": 2,  # layers of the box and pose streams
                "box_features": "no_frills",  # or "mirror_invariant"; "symmetric" is invariant for object pairs only
                "box_noise": 0.0,  # standard deviation of the training noise on the box features
                "detector_scores": False,  # They are also an input of the box stream, and not only a factor (Eq. 6).
                "context_layers": 0,  # after the streams; each compares a pair with the image's other pairs
                "appearance": True,  # where the data has features
                "pose": True,  # where the data has keypoints
                "word_vectors": "",  # a GloVe-format file; without one, vectors are learned
                "class_width": 300,  # of learned vectors
                "one_hot": False,  # one-hot classes instead of vectors
                "all_anchors": False,  # also those that the object does not allow, in Eq. 8 and 10
                "group_mask": False,  # Eq. 3
                "precision": "float32",  # or "tensorfloat32", on a GPU; or "bfloat16", for matrix products only
            },
            "loss": {
                "function": "acp",  # or a registered loss
                "extra": (),  # registered losses to add
                "truth": 0.7,  # Eq. 16
                "projected_prediction": 0.1,
                "projected_truth": 0.3,
                "anchor": 0.1,
                "rarity": 0.0,  # A positive's weight is (object's pair count / class's pair count) ** rarity.
            },
            "train": {
                "init_from": "",  # a work directory whose parameters to fine-tune
                "epochs": 10,
                "batch_size": 16,  # images
                "min_batches": 1,  # per epoch; batches shrink to reach it
                "learning_rate": 1e-3,
                "schedule": "constant",  # or "cosine", with a warm-up
                "weight_decay": 0.0,
                "clip_norm": 0.0,  # 0: no clipping
                "average": 0.0,  # per-step decay of a moving average of the parameters; 0: no averaging
                "select": "score",  # keep the epoch of the best validation mAP, or the "last"
                "min_validation_count": 50,  # With fewer validation images, a new run keeps the last epoch.
                "max_shapes": 8,  # batch shapes, and so compilations
                "checkpoint_seconds": 120.0,
            },
            "predict": {"project": True},  # post-processing
        }
    )
