"""A prepared image dataset and two runs, shared by the image API tests."""

import pytest

from tests.tasks.images.scenes import generate_scenes, prepare_dataset, train_tiny_model


@pytest.fixture(scope="session")
def data_directory(tmp_path_factory):
    """The prepared dataset. Its input files are in the parent directory."""
    return prepare_dataset(
        tmp_path_factory.mktemp("scenes"), {"train": generate_scenes("train", 40), "test": generate_scenes("test", 15)}
    )


@pytest.fixture(scope="session")
def trained_run(data_directory):
    return train_tiny_model(
        data_directory, data_directory.parent / "trained", overrides={"train.epochs": 12, "train.learning_rate": 0.02}
    )


@pytest.fixture(scope="session")
def untrained_run(data_directory):
    return train_tiny_model(
        data_directory, data_directory.parent / "untrained", "acp_modified_baseline", {"train.learning_rate": 1e-9}
    )
