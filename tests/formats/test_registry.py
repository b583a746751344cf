"""The format table, lookup by name and content detection."""

import pytest

from hoi_jax.errors import InputError
from hoi_jax.formats.registry import FORMATS, OUTPUT_FORMATS, get_format, has_content


def test_companions_dialects_and_output_formats_are_registered():
    assert {name for entry in FORMATS.values() for name in (*entry.companions, *entry.dialect_of)} <= FORMATS.keys()
    for content, names in OUTPUT_FORMATS.items():
        assert all(FORMATS.get(f"{content}-{name}", FORMATS[name]).content == content for name in names)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("cvta", None, r"Unknown format cvta\. Did you mean cvat\?"),
        ("mot", "detections", "Unknown format mot for detections.*Expected one of detections, "),
        ("no-frills-poses", None, "Unknown format no-frills-poses"),
    ],
)
def test_lookup_rejects_unknown_mismatched_and_companion_only_names(name, content, message):
    with pytest.raises(InputError, match=message):
        get_format(name, content)


@pytest.mark.parametrize("content", ["interactions", "detections"])
def test_image_file_has_exactly_one_content(tmp_path, content):
    (tmp_path / "a.jsonl").write_text(f'{{"image": "a", "{content}": []}}')
    for path in (tmp_path, tmp_path / "a.jsonl"):
        assert [candidate for candidate in OUTPUT_FORMATS if has_content(path, candidate)] == [content]


def test_explicit_format_determines_content_without_reading(tmp_path):
    assert has_content(tmp_path / "missing", "videos", format="mot")
    assert not has_content(tmp_path / "missing", "videos", format="ppdm-hico")
