from importlib.util import find_spec

import pytest

from tests.vision.helpers import FakeSiglip, create_fake_detector

if not all(map(find_spec, ("torch", "transformers", "av", "trackers"))):
    collect_ignore = [
        "interactions/test_detect.py",
        "interactions/test_finetune.py",
        "interactions/test_model.py",
        "labeling/test_label.py",
        "test_extract.py",
        "test_frames.py",
        "test_own_data_guide.py",
        "test_predict.py",
        "test_pretrained_models.py",
        "test_release_outputs.py",
        "test_tracking.py",
    ]


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    """The directories of two tiny DINOv2 models with equal widths and different random weights."""
    import torch
    from transformers import BitImageProcessorPil, Dinov2Config, Dinov2Model

    directories = [tmp_path_factory.mktemp("backbone") for _ in range(2)]
    for seed, directory in enumerate(directories):
        torch.manual_seed(seed)
        config = Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, patch_size=32)
        Dinov2Model(config).save_pretrained(directory)
        BitImageProcessorPil().save_pretrained(directory)
    return directories


@pytest.fixture
def detector(monkeypatch):
    """The fake that replaces every object detector."""
    fake_detector = create_fake_detector()
    monkeypatch.setattr("hoi_jax.vision.extractor.Detector", lambda *_: fake_detector)
    return fake_detector


@pytest.fixture
def siglip(monkeypatch, detector):
    """The fake that replaces SigLIP. The object detector is replaced too."""
    fake_siglip = FakeSiglip()
    monkeypatch.setattr("hoi_jax.vision.interactions.model.Siglip", lambda _: fake_siglip)
    return fake_siglip
