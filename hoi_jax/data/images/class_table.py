"""Maps a vocabulary's classes to object indices and verb slots."""

import numpy as np
from jaxtyping import Shaped

from hoi_jax.image.heads import build_slot_table
from hoi_jax.records import Vocabulary, find_indices


class ClassTable:
    """The index tables of a vocabulary.

    Attributes:
        vocabulary: The triplet classes.
        object_indices: The index of each object class, by name.
        class_object: The object index of each triplet class.
        class_slot: The slot of each triplet class.
        slots: The verb index in each slot of each object class, padded with -1.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.object_indices = {name: index for index, name in enumerate(vocabulary.objects)}
        self.class_object = find_indices(vocabulary.objects, [name for _, name in vocabulary.classes])
        class_verb = find_indices(vocabulary.verbs, [verb for verb, _ in vocabulary.classes])
        allowed = np.zeros((len(vocabulary.objects), len(vocabulary.verbs)), bool)
        allowed[self.class_object, class_verb] = True
        self.slots = build_slot_table(allowed)
        self.class_slot = (self.slots[self.class_object] == class_verb[:, None]).argmax(axis=1)

    def scatter_to_slots(self, values: Shaped[np.ndarray, " classes"]) -> Shaped[np.ndarray, "objects slots"]:
        """Rearranges per-class values by object class and slot.

        Args:
            values: One value per triplet class.

        Returns:
            A table with the shape of `slots`, and zeros in padding slots.
        """
        table = np.zeros(self.slots.shape, values.dtype)
        table[self.class_object, self.class_slot] = values
        return table
