"""The image task: model construction, training, evaluation and prediction with ACP."""
