"""Reads and writes records as TFDS datasets in ArrayRecord files."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import grain
import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.proto import tf_example_pb2

from hoi_jax.data.cache import Cache, LazySequence

type Record = dict[str, Any]

_TFDS_VERSION = "1.0.0"


def create_tensor_feature(dtype: type, *shape: int | None) -> tfds.features.Tensor:
    """Creates the TFDS feature of an array that is stored as raw bytes.

    Args:
        dtype: The NumPy scalar type.
        *shape: The size of each axis, or None if it varies.

    Returns:
        The feature.
    """
    return tfds.features.Tensor(shape=shape, dtype=dtype, encoding="bytes")


def create_appearance_spec(width: int | None) -> Record:
    """Creates the spec of the `features` dataset.

    Args:
        width: The number of features per box.

    Returns:
        A `spec` for `write_records`.
    """
    return {"appearance": create_tensor_feature(np.float32, None, width)}


def write_records(directory: Path, name: str, spec: Record, splits: Mapping[str, Iterable[Record]]) -> None:
    """Writes a TFDS dataset sequentially. TFDS's builders buffer all records or, above 1 GB, require TensorFlow.

    Args:
        directory: The directory of the prepared data.
        name: The name of the TFDS dataset.
        spec: The TFDS feature of each field.
        splits: The records of each split.

    Raises:
        OSError: If the records cannot be written.
    """
    path = _get_dataset_path(directory, name)
    path.mkdir(parents=True)
    identity = tfds.core.DatasetIdentity(name, tfds.core.Version(_TFDS_VERSION), str(path), __name__)
    info = tfds.core.DatasetInfo(builder=identity, features=tfds.features.FeaturesDict(spec), disable_shuffling=True)
    writer = tfds.core.SequentialWriter(info, max_examples_per_shard=sys.maxsize, file_format="array_record")
    # By default the order of a record's fields varies between processes, and with it the data's fingerprint.
    serializer = writer._serializer
    serializer.serialize_example = lambda row: serializer.get_tf_example(row).SerializeToString(deterministic=True)
    writer.initialize_splits(list(splits))
    try:
        writer.add_examples(splits)
        writer.close_all()
    except RuntimeError as error:  # ArrayRecord raises it for a full disk.
        raise OSError(f"Cannot write the {name}: {error}") from None


def read_records(directory: Path, name: str, split: str) -> grain.MapDataset:
    """Opens one split of a TFDS dataset for random access.

    Args:
        directory: The directory of the prepared data.
        name: The name of the TFDS dataset.
        split: The name of the split.

    Returns:
        The records, which are decoded on access.
    """
    return grain.MapDataset.source(
        tfds.builder_from_directory(_get_dataset_path(directory, name)).as_data_source(split)
    )


def read_tensor_records(directory: Path, name: str, split: str) -> Sequence[Record]:
    """Like `read_records`, but faster, because it bypasses TFDS's decoder.

    Args:
        directory: The directory of the prepared data.
        name: The name of a TFDS dataset whose fields are text, or tensors with at most one variable axis.
        split: The name of the split.

    Returns:
        The records, which are decoded on access. Text fields are bytes.
    """
    builder = tfds.builder_from_directory(_get_dataset_path(directory, name))
    source = builder.as_data_source(split, deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES)
    tensor_types = {
        key: (np.dtype(feature.np_dtype), [size or -1 for size in feature.shape])
        for key, feature in builder.info.features.items()
        if not isinstance(feature, tfds.features.Text)
    }

    def load_record(index: int) -> Record:
        fields = tf_example_pb2.Example.FromString(source[index]).features.feature
        record = {key: field.bytes_list.value[0] for key, field in fields.items()}
        for key, (dtype, shape) in tensor_types.items():
            record[key] = np.frombuffer(record[key], dtype).reshape(shape)
        return record

    return LazySequence(load_record, range(len(source)))


def create_appearance_loader(directory: Path, split: str, cache: Cache) -> Callable[[int], np.ndarray]:
    """Opens the appearance features of one split.

    Args:
        directory: The directory of the prepared data.
        split: The name of the split.
        cache: Stores the decoded features.

    Returns:
        A function from a record index to that record's features.
    """
    records = read_records(directory, "features", split)
    return cache.memoize_loader(lambda index: records[index]["appearance"])


def iterate_records(records: grain.MapDataset) -> Iterable[Record]:
    """Reads records on the calling thread. Decoding small records holds the GIL, so more threads would be slower.

    Args:
        records: The output of `read_records`.

    Returns:
        The records, in order.
    """
    return records.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))


def _get_dataset_path(directory: Path, name: str) -> Path:
    return directory.resolve() / name / _TFDS_VERSION
