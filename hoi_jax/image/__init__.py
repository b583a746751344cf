"""ACP's pure functions and Flax modules, which score (person, verb, object) triplets from the boxes of an image."""
