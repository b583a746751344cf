"""Formats a verb and an object class as an English caption."""

import re

NO_INTERACTION = "no_interaction"  # HICO-DET's verb for a person who does not interact with an object

# The gerund of these verbs doubles the final consonant: sit, quit, begin.
_CLOSED_MONOSYLLABLE = re.compile(r"(?:qu|[^aeiou])*[aeiou][^aeiouwxy]")
_FINAL_STRESS_VERBS = ("begin", "control", "patrol", "unplug", "unwrap", "unzip")
_PLURAL_NOUNS = ("scissors", "skis")
_ROLE_PHRASES = {
    **{f"{verb}_obj": verb for verb in ("carry", "catch", "cut", "eat", "hit", "hold", "kick", "read", "throw")},
    **{f"{verb}_instr": f"{verb}_with" for verb in ("cut", "eat", "hit")},
    **{f"{verb}_instr": "ride" for verb in ("ride", "skateboard", "ski", "snowboard", "surf")},
    **{f"{verb}_instr": f"{verb}_on" for verb in ("jump", "sit")},
    "drink_instr": "drink_from",
    "lay_instr": "lie_on",
    "look_obj": "look_at",
    "talk_on_phone_instr": "talk_on",
    "work_on_computer_instr": "work_on",
}


def format_caption(verb: str, object_class: str) -> str:
    """Builds the text that SigLIP compares with a region.

    Args:
        verb: A canonical verb or a V-COCO role. Its first word is inflected, so `sit_on` becomes "sitting on".
        object_class: A canonical class name, or "" to describe only the verb.

    Returns:
        A caption such as "a photo of a person sitting on a bench".
    """
    first_word, *particles = _ROLE_PHRASES.get(verb, verb).split("_")
    action = "and" if verb == NO_INTERACTION else " ".join([to_gerund(first_word), *particles])
    if not object_class:
        return f"a person {action} something"
    article = "" if object_class in _PLURAL_NOUNS else "an " if object_class[0] in "aeiou" else "a "
    return f"a photo of a person {action} {article}{object_class.replace('_', ' ')}"


def to_gerund(word: str) -> str:
    """Inflects an English verb.

    Args:
        word: A verb in its base form, or a gerund.

    Returns:
        The form that ends in "ing".
    """
    if re.search(r"[aeiouy].*ing$", word):
        return word
    if word.endswith("ie"):
        return word[:-2] + "ying"
    if re.search(r"[^eoy]e$", word) and word != "be":
        return word[:-1] + "ing"
    return word + word[-1:] * (word in _FINAL_STRESS_VERBS or bool(_CLOSED_MONOSYLLABLE.fullmatch(word))) + "ing"
