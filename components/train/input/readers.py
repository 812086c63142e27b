"""One pass over this host's share of the examples, each a dict of `image`, `label` and `id`."""

import random
from typing import Any

import tensorflow as tf

from components.artifacts import records
from components.artifacts.task import NO_TAGS
from components.errors import EverlensError
from components.train.input.config import DatasetConfig

NO_ID = -1
_PARSE_BATCH = 64
_OPEN_FILES = 10
# A service worker claims each file as it opens it, so greedy ones would leave the rest idle.
_OPEN_FILES_ON_A_WORKER = 2
_SYNTHETIC_EXAMPLES = 1024
IMAGE_FEATURE = {records.ENCODED: tf.io.FixedLenFeature([], tf.string)}
_FEATURES = IMAGE_FEATURE | {
    records.LABEL: tf.io.FixedLenFeature([], tf.int64),
    records.ID: tf.io.FixedLenFeature([], tf.int64, NO_ID),
}
_TAGGED_FEATURES = _FEATURES | {
    records.LABEL: tf.io.RaggedFeature(tf.int64, row_splits_dtype=tf.int32),
    records.TEXT: tf.io.RaggedFeature(tf.string),
}


def _record_files(config: DatasetConfig) -> list[str]:
    if config.files:
        return list(config.files)
    assert config.data_dir
    names = tf.io.gfile.listdir(config.data_dir) if tf.io.gfile.isdir(config.data_dir) else []
    files = sorted(tf.io.gfile.join(config.data_dir, name) for name in names if name.startswith(config.split))
    if not files:
        raise EverlensError(
            f"No record file in {config.data_dir} has a name that starts with {config.split}."
        )
    return files


def _positions(given_ids: tf.Tensor, config: DatasetConfig) -> tf.Tensor:
    """Returns the position of each class id, and fails on one that is unknown."""
    class_ids = config.class_ids or range(1, config.num_classes + 1)
    positions = [-1] * (max(class_ids) + 2)
    for position, class_id in enumerate(class_ids):
        positions[class_id] = position
    labels = tf.gather(positions, tf.clip_by_value(given_ids, 0, len(positions) - 1))
    complaint = f"A record's label is none of the {config.num_classes} class ids, which count from 1:"
    known = tf.debugging.Assert(tf.reduce_all(labels >= 0), [complaint, given_ids[labels < 0]])
    with tf.control_dependencies([known]):
        return tf.identity(labels)


def _parse(serialised: tf.Tensor, config: DatasetConfig) -> dict[str, tf.Tensor]:
    features = tf.io.parse_example(serialised, _FEATURES)
    labels = _positions(features[records.LABEL], config)
    return {"image": features[records.ENCODED], "label": labels, "id": features[records.ID]}


def _parse_tagged(serialised: tf.Tensor, config: DatasetConfig) -> dict[str, tf.Tensor]:
    features = tf.io.parse_example(serialised, _TAGGED_FEATURES)
    tags = features[records.LABEL]
    ids = features[records.ID]
    cells = tf.stack([tags.value_rowids(), _positions(tags.values, config)], axis=1)
    counts = tf.scatter_nd(cells, tf.ones_like(tags.values, tf.float32), [tf.size(ids), config.num_classes])
    # A spare record of Everlens's has no class id either, but nobody has said that it has no tag.
    is_spare = (ids != NO_ID) & (tags.row_lengths() == 0) & (features[records.TEXT].row_lengths() == 0)
    complaint = f"A record is not labelled. If it has no tag, set {records.TEXT} to {NO_TAGS}. Its id:"
    labelled = tf.debugging.Assert(~tf.reduce_any(is_spare), [complaint, ids[is_spare]])
    with tf.control_dependencies([labelled]):
        return {"image": features[records.ENCODED], "label": tf.minimum(counts, 1.0), "id": ids}


def _parse_with_targets(serialised: tf.Tensor, config: DatasetConfig) -> dict[str, tf.Tensor]:
    wanted = IMAGE_FEATURE | {
        records.TARGETS: tf.io.FixedLenFeature([config.targets], tf.float32),
        records.ID: _FEATURES[records.ID],
    }
    features = tf.io.parse_example(serialised, wanted)
    return {
        "image": features[records.ENCODED],
        "label": features[records.TARGETS],
        "id": features[records.ID],
    }


def _records(config: DatasetConfig, host: int, hosts: int, shuffle: bool) -> tf.data.Dataset:
    files = _record_files(config)
    # With too few files to go round, every host reads them all in one order and keeps its own records.
    by_file = len(files) >= hosts
    if by_file:
        files = files[host::hosts]
    dealt = config.is_dealt_out
    if dealt:
        # A shuffle buffer here would make the first worker claim every file.
        random.Random(config.seed).shuffle(files)
    names = tf.data.Dataset.from_tensor_slices(files)
    if shuffle and not dealt:
        names = names.shuffle(config.file_shuffle_buffer, seed=None if config.uses_service else config.seed)
    serialised = names.interleave(
        lambda name: tf.data.TFRecordDataset(name, buffer_size=1 << 20),
        cycle_length=_OPEN_FILES_ON_A_WORKER if dealt else _OPEN_FILES,
        num_parallel_calls=tf.data.AUTOTUNE,
        deterministic=None if by_file else True,
    )
    if not by_file:
        serialised = serialised.shard(hosts, host)
    parse = _parse_tagged if config.multi_label else _parse
    if config.targets:
        parse = _parse_with_targets
    return serialised.batch(_PARSE_BATCH).map(lambda batch: parse(batch, config), tf.data.AUTOTUNE).unbatch()


def _tfds_keys(info: Any, config: DatasetConfig) -> tuple[str, str]:
    """Returns the names of a TFDS data set's image and label."""
    if not config.multi_label:
        return info.supervised_keys or ("image", "label")
    image_key, label_key = info.supervised_keys or ("image", "labels")
    # A sequence of class labels has this attribute. A row of flags would be misread as class numbers.
    if label_key not in info.features or not hasattr(info.features[label_key], "num_classes"):
        raise EverlensError(
            f"multi_label needs a sequence of class labels, and {config.name} has none named {label_key}."
        )
    return image_key, label_key


def _tfds_label(label: tf.Tensor, config: DatasetConfig) -> tf.Tensor:
    if not config.multi_label:
        return tf.cast(label, tf.int32)
    tags = tf.reshape(label, [-1])
    complaint = f"A label is none of the {config.num_classes} classes, which count from 0:"
    known = tf.debugging.Assert(tf.reduce_all((tags >= 0) & (tags < config.num_classes)), [complaint, tags])
    with tf.control_dependencies([known]):
        return tf.minimum(tf.reduce_sum(tf.one_hot(tags, config.num_classes), axis=0), 1.0)


def _tfds(config: DatasetConfig, host: int, hosts: int, shuffle: bool) -> tf.data.Dataset:
    try:
        import tensorflow_datasets as tfds
    except ImportError:
        raise EverlensError("The tfds builder needs Everlens's `tfds` extra. Install it.") from None
    source = tfds.builder(config.name, data_dir=config.data_dir)
    if not source.is_prepared():
        source.download_and_prepare()
    image_key, label_key = _tfds_keys(source.info, config)
    dealt = config.is_dealt_out
    examples = source.as_dataset(
        split=tfds.even_splits(config.split, hosts)[host],
        shuffle_files=shuffle and not dealt,
        decoders={image_key: tfds.decode.SkipDecoding()} if config.skip_decoding else None,
        read_config=tfds.ReadConfig(
            shuffle_seed=None if config.uses_service else config.seed,
            shuffle_reshuffle_each_iteration=True,
            interleave_cycle_length=_OPEN_FILES_ON_A_WORKER if dealt else _OPEN_FILES,
            try_autocache=False,
            skip_prefetch=True,
            assert_cardinality=False,
        ),
    )
    return examples.map(
        lambda example: {
            "image": example[image_key],
            "label": _tfds_label(example[label_key], config),
            "id": tf.constant(NO_ID, tf.int64),
        }
    )


def _synthetic(config: DatasetConfig, host: int, hosts: int, shuffle: bool) -> tf.data.Dataset:
    size = config.image_size
    noise = tf.random.stateless_uniform([size, size, 3], [config.seed, 0], 0, 256, dtype=tf.int32)
    image = tf.cast(noise, tf.uint8)

    def label(number: tf.Tensor) -> tf.Tensor:
        if config.multi_label:
            periods = tf.range(config.num_classes, dtype=tf.int64) + 2
            return tf.cast(number % periods == 0, tf.float32)
        return tf.cast(number % config.num_classes, tf.int32)

    numbers = tf.data.Dataset.range(host, _SYNTHETIC_EXAMPLES, hosts)
    return numbers.map(lambda number: {"image": image, "label": label(number), "id": number})


def read_examples(config: DatasetConfig, host: int, hosts: int, *, shuffle: bool) -> tf.data.Dataset:
    reader = {"records": _records, "tfds": _tfds, "synthetic": _synthetic}[config.builder]
    return reader(config, host, hosts, shuffle)
