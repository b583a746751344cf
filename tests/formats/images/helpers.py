"""Builders and assertions for tests of the image formats."""

import json
from dataclasses import fields

import numpy as np

HUMAN, OBJECT = [10, 20, 110, 220], [50, 60, 300, 200]


def write_json(path, value):
    path.write_text(json.dumps(value))
    return path


def write_lines(path, *records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def create_triplet(**overrides):
    return {"human": HUMAN, "object": OBJECT, "object_class": "horse", "verb": "ride"} | overrides


def list_rows(interactions):
    """Returns tuples of image, verb, object class, human box, object box or None, and the score if present."""
    return [
        (
            interactions.images[interactions.image[row]],
            interactions.verb[row],
            interactions.object_class[row],
            interactions.human[row].tolist(),
            None if np.isnan(interactions.object[row]).all() else interactions.object[row].tolist(),
            *(() if interactions.score is None else (interactions.score[row],)),
        )
        for row in range(len(interactions.image))
    ]


def submit_prelabels(tasks):
    """Returns Label Studio's export of `tasks`, with each prediction submitted unchanged."""
    return [{"data": task["data"], "annotations": [{"result": task["predictions"][0]["result"]}]} for task in tasks]


def create_struct_array(*records):
    """Returns `records` as a MATLAB row vector of structs."""
    return np.array([[tuple(record.values()) for record in records]], [(key, object) for key in records[0]])


def assert_interactions_equal(actual, expected):
    for field in fields(expected):
        np.testing.assert_array_equal(getattr(actual, field.name), getattr(expected, field.name), err_msg=field.name)
