"""File formats of image annotations, predictions and detections."""
