"""Tests of ELAN and BORIS files, and of their join with tracks."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hoi_jax
from hoi_jax.errors import InputError
from hoi_jax.formats.read_context import ReadContext
from hoi_jax.formats.videos.entity_map import Rule
from hoi_jax.formats.videos.events import Event, Media, Recording, convert_recordings
from hoi_jax.formats.videos.read import read_segments, read_videos
from hoi_jax.records import VideoInfo, VideoSet, create_boxless_track
from tests.formats.videos.helpers import get_fields

AGGREGATED_HEADER = (
    "Observation id,Source,Time offset (s),Media duration (s),FPS (frame/s),Subject,Behavior,Behavioral category,"
    "Modifier #1,Behavior type,Start (s),Stop (s)\n"
)
EXPECTED_SPANS = [("human_1", 10, 25, "reach"), ("human_1", 25, 40, "drink")]


@pytest.fixture
def read_spans(write_file):
    """A function that reads files beside the tracks of two videos of 10 s at 10 fps."""
    entities = ("human_1,human", "object_1,object")
    rows = [f"{video},{frame},{entity},5,5,20,20\n" for video in ("a", "b") for frame in (0, 99) for entity in entities]
    write_file("tracked/tracks.csv", "video,frame,entity,kind,x1,y1,x2,y2\n" + "".join(rows))
    directory = write_file("tracked/videos.csv", "video,frames,fps\na,100,10\nb,100,10\n").parent

    def read_spans(
        name, content, entity_map="coded_as,entity\n", fields=("entity", "start", "end", "label"), **options
    ):
        paths = [directory, write_file(name, content), write_file("map.csv", entity_map)]
        return get_fields(read_segments(paths, **options), *fields)

    return read_spans


def format_aggregated(*events, source="player #1:C:\\clips\\a.mp4", offset=0, durations="10.000"):
    return AGGREGATED_HEADER + "".join(f"first,{source},{offset},{durations},10.000,{event}\n" for event in events)


def format_annotation(annotation_id, label, tag="ALIGNABLE_ANNOTATION", **attributes):
    fields = " ".join(f'{name}="{value}"' for name, value in attributes.items())
    value = f"<ANNOTATION_VALUE>{label}</ANNOTATION_VALUE>"
    return f'<ANNOTATION><{tag} ANNOTATION_ID="{annotation_id}" {fields}>{value}</{tag}></ANNOTATION>\n'


def test_boris_aggregated_export_subtracts_offset_and_ignores_points(read_spans, caplog):
    events = "Human 1,reach,,,STATE,101,102.5", "Human 1,drink,,cup,STATE,102.5,104", "Human 1,cough,,,POINT,103,103"
    assert read_spans("export.csv", format_aggregated(*events, offset=100)) == EXPECTED_SPANS
    assert "Ignored point events" in caplog.text
    assert "without its modifiers" in caplog.text


@pytest.mark.parametrize("separator", [",", "\t", ";"])
def test_boris_7_tabular_export_pairs_states(read_spans, separator):
    rows = ["Observation id,first", "", "Time offset (s),2.0", "variable,value", "age,3"]
    rows += ["Time,Media file path,Total length,FPS,Subject,Behavior,Behavioral category,Comment,Status"]
    events = (3, "reach", "START"), (4.499, "reach", "STOP"), (4.5, "drink", "START"), (6, "drink", "STOP")
    rows += [f"{time},/clips/a.mp4,10.0,10.0,,{label},,,{status}" for time, label, status in events]
    assert read_spans("export.csv", "\n".join(rows).replace(",", separator)) == EXPECTED_SPANS
    with pytest.raises(InputError, match="line 9: 'drink' lacks a start or an end"):
        read_spans("export.csv", "\n".join(rows[:-1]).replace(",", separator))


def test_boris_playlist_is_split_between_videos(read_spans):
    source = "player #1:a.mp4;b.mp4|player #2:side.mp4"
    export = format_aggregated("human_1,hold,,,STATE,8,13", source=source, durations="10.000;10.000|20.000")
    observation = {
        "file": {"1": ["a.mp4", "b.mp4"], "2": []},
        "media_info": {"length": {"a.mp4": 10, "b.mp4": 10}},
        "time offset": 1,
        "events": [[9, "human_1", "hold", "", ""], [14, "human_1", "hold", "", "", 130]],
    }
    project = {"observations": {"first": observation}, "behaviors_conf": {"0": {"code": "hold", "type": "State event"}}}
    fields = "video", "start", "end"
    for name, content in (("export.csv", export), ("study.boris", project)):
        assert read_spans(name, content, fields=fields) == [("a", 80, 100), ("b", 0, 30)]
        assert read_spans(name, content, fields=fields, leave_out=["a"]) == [("b", 0, 30)]


@pytest.mark.parametrize(
    ("export", "message"),
    [
        (format_aggregated("Ann,hold,,,STATE,1,2"), r"'Ann' is not among .* \(human_1, object_1\).*coded_as,entity"),
        (format_aggregated("human_1,hold,,,STATE,1,2", source="c.mp4"), "'c.mp4' is not among.*leave_out=c"),
        (format_aggregated("human_1,hold,,,STATE,1,2", durations="20"), "lasts 20 s, but 'a' has 100 frames"),
        (format_aggregated("human_1,hold,,,STATE,1,12"), "outside 'a'"),
        (format_aggregated("human_1,hold,,,STATE,2,1"), "ends before it starts"),
        (format_aggregated("human_1,hold,,,STATE,1,5", "human_1,talk,,,STATE,2,3"), "'talk' overlaps 'hold'"),
        (format_aggregated("human_1,hold,,,STATE,1,5", ",talk,,,STATE,6,7"), "'No focal subject' is not among"),
    ],
)
def test_invalid_join_is_rejected(read_spans, export, message):
    with pytest.raises(InputError, match=message):
        read_spans("export.csv", export)


def test_frame_rate_is_never_assumed(write_file):
    export = write_file("export.csv", format_aggregated("human_1,hold,,,STATE,1,2"))
    with pytest.raises(InputError, match="frame rate of 'a' is unknown"):
        read_videos([export, write_file("videos.csv", "video,frames\na,100\n")])


def test_entity_map_selects_entities_and_priorities(read_spans):
    events = "Ann,sit,,,STATE,0,5", "Ann,drink,,,STATE,1,2", "Ann,talk,Vocal,,STATE,0,3", "Bo,wave,,,STATE,0,1"
    entity_map = (
        "video,coded_as,behavior,entity,kind,priority\n,Ann,,object_1\na,Ann,,human_1\nb,Ann,,human_9\n"
        ",,vocal,(ignore)\n,,drink,,,1\n,Bo,,visitor,human\n"
    )
    spans = [("human_1", 0, 10, "sit"), ("human_1", 10, 20, "drink"), ("human_1", 20, 50, "sit")]
    assert read_spans("export.csv", format_aggregated(*events), entity_map) == [*spans, ("visitor", 0, 10, "wave")]
    with pytest.raises(InputError, match="entity of 'Ann' is 'object_1', but 'human_1'"):
        read_spans("export.csv", format_aggregated(events[0]), "coded_as,entity\nAnn,human_1\nann,object_1\n")


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(1, 20)), min_size=1, max_size=6))
def test_each_frame_has_the_label_of_highest_priority(spans):
    events = [Event(("ann",), str(index), start, start + length, "") for index, (start, length) in enumerate(spans)]
    rules = [Rule("", event.label, "", "", "", event.label, "") for event in events]
    source = VideoSet({"a": (create_boxless_track("ann", "human"),)}, videos={"a": VideoInfo(fps=1)})
    ((_, result),) = convert_recordings([Recording("", [[Media("a.mp4")]], events)], rules, [source], ReadContext())
    expected = {frame: event.label for event in events for frame in range(event.start, event.end)}
    assert {frame: row.label for row in result.segments for frame in range(row.start, row.end)} == expected


def test_elan_document_resolves_dependent_tiers(read_spans):
    slots = '<TIME_SLOT TIME_SLOT_ID="t1" TIME_VALUE="0"/><TIME_SLOT TIME_SLOT_ID="t2"/>'
    slots += '<TIME_SLOT TIME_SLOT_ID="t3" TIME_VALUE="3000"/>'
    tiers = {
        'TIER_ID="states" PARENT_REF="phases" PARTICIPANT="object_1"': [
            format_annotation("a5", "moved", "REF_ANNOTATION", ANNOTATION_REF="a3", PREVIOUS_ANNOTATION="a4"),
            format_annotation("a4", "lifted", "REF_ANNOTATION", ANNOTATION_REF="a3"),
            format_annotation("a6", "", "REF_ANNOTATION", ANNOTATION_REF="a2"),
        ],
        'TIER_ID="phases" PARENT_REF="trial" PARTICIPANT="Ann"': [
            format_annotation("a2", "reach", TIME_SLOT_REF1="t1", TIME_SLOT_REF2="t2"),
            format_annotation("a3", "drink", TIME_SLOT_REF1="t2", TIME_SLOT_REF2="t3"),
        ],
        'TIER_ID="trial" PARTICIPANT="Ann"': [format_annotation("a1", "1", TIME_SLOT_REF1="t1", TIME_SLOT_REF2="t3")],
    }
    media = '<MEDIA_DESCRIPTOR MEDIA_URL="file:///a.wav" MIME_TYPE="audio/x-wav"/>'
    media += '<MEDIA_DESCRIPTOR MEDIA_URL="file:///my%20clips/%61.mp4" MIME_TYPE="video/mp4" TIME_ORIGIN="1000"/>'
    body = "".join(f"<TIER {attributes}>{''.join(rows)}</TIER>" for attributes, rows in tiers.items())
    document = (
        f"<ANNOTATION_DOCUMENT><HEADER>{media}</HEADER><TIME_ORDER>{slots}</TIME_ORDER>{body}</ANNOTATION_DOCUMENT>"
    )
    spans = read_spans("session.eaf", document, "coded_as,entity\nAnn,human_1\ntrial,(ignore)\n")
    assert spans == [*EXPECTED_SPANS, ("object_1", 25, 33, "lifted"), ("object_1", 33, 40, "moved")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "human_1\t\t1.0\t2.5\treach\nhuman_1\t\t2.5\t4.0\tdrink [a2]\nhuman_1\t\t5.0\t6.0\t\n"),
        ("a.txt", "human_1\t7\t1000\t2500\t1500\treach\nhuman_1\t7\t2500\t4000\t1500\tdrink\n"),
        (
            "all.txt",
            "hand\thuman_1\t00:00:01.000\t1.0\t00:00:02.500\t2.5\t00:00:01.500\t1.5\treach\ta.eaf\n"
            "hand\thuman_1\t00:00:02.500\t2.5\t00:00:04.000\t4.0\t00:00:01.500\t1.5\tdrink\ta.eaf\n",
        ),
        (
            "export.csv",
            '"#file:///clips/a.mp4 -- offset: 0, duration: 00:00:10.000 / 10.000 / 10000, ms per sample: 100.0"\n\n'
            '"Begin Time - msec","End Time - msec","human_1","object_1"\n'
            '1000,2000,"reach",\n2000,2500,"reach",\n2500,4000,"drink",\n',
        ),
    ],
)
def test_elan_text_layouts_are_equivalent(read_spans, name, content):
    assert read_spans(name, content) == EXPECTED_SPANS


def test_elan_text_with_media_offset_is_rejected(read_spans):
    with pytest.raises(InputError, match="the media has an offset"):
        read_spans("a.txt", '"#file:///a.mp4 -- offset: 500"\nhuman_1\t1.0\t2.5\treach\n')


def test_commands_accept_an_export(read_spans, tmp_path):
    read_spans("export.csv", format_aggregated("human_1,reach,,,STATE,1,2.5", "human_1,drink,,,STATE,2.6,4"))
    tracked, export = tmp_path / "tracked", tmp_path / "export.csv"
    assert hoi_jax.prepare_videos(tmp_path / "prepared", tracked, export)["all"]["segments"] == 2
    hoi_jax.convert([tracked, export], tmp_path / "plain")
    assert hoi_jax.score([export, tracked], tmp_path / "plain") == hoi_jax.score(tmp_path / "plain", tmp_path / "plain")
