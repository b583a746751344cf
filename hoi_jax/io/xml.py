"""Streams XML. A DOCTYPE is rejected, so a file can neither expand entities nor reference other files."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from hoi_jax.errors import InputError
from hoi_jax.io.files import check_size, open_input
from hoi_jax.limits import MAX_DOCUMENT_BYTES, MAX_LINE_LENGTH

LINE_NUMBER_ATTRIBUTE = "#line"  # It is not a valid XML name, so it cannot collide with an attribute in the file.
_CHUNK_BYTES = 1 << 20


def iterate_root_children(path: Path) -> Iterator[Element]:
    """Parses an XML file incrementally, without retaining the elements that it has yielded.

    Args:
        path: The file, which may be gzipped.

    Yields:
        Each child of the root element, with its descendants. Every element has a `LINE_NUMBER_ATTRIBUTE`.
    """
    parser, builder = expat.ParserCreate(), TreeBuilder()
    completed: list[Element] = []
    ancestors: list[Element] = []

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        attributes[LINE_NUMBER_ATTRIBUTE] = str(parser.CurrentLineNumber)
        ancestors.append(builder.start(tag, attributes))

    def end_element(tag: str) -> None:
        builder.end(tag)
        element = ancestors.pop()
        if len(ancestors) == 1:
            completed.append(element)
            ancestors[0].clear()

    def reject_doctype(*_: object) -> None:
        raise ValueError("a DOCTYPE is not allowed, because it can reference other files")

    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = start_element, end_element
    parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = builder.data, reject_doctype
    with open_input(path) as file:
        total_bytes = buffered_bytes = 0
        while True:
            chunk = file.read(_CHUNK_BYTES)
            try:
                parser.Parse(chunk, not chunk)
            except (expat.ExpatError, ValueError, LookupError) as error:  # Unsupported encodings raise the last two.
                raise InputError(f"{path}: not readable XML: {error}.") from None
            if not chunk:
                break
            total_bytes, buffered_bytes = total_bytes + len(chunk), 0 if completed else buffered_bytes + len(chunk)
            location = f"{path}, line {parser.CurrentLineNumber}"
            # Expat rescans an incomplete tag with each chunk, which takes quadratic time.
            check_size(location, total_bytes - parser.CurrentByteIndex, MAX_LINE_LENGTH)
            check_size(location, buffered_bytes, MAX_DOCUMENT_BYTES)
            yield from completed
            completed.clear()
        yield from completed
