"""The video task: construction, training, evaluation and prediction of ASSIGN models."""
