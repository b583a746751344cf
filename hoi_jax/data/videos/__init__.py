"""Prepared video data: storage, resampling, features, augmentation, packing and folds."""
