"""The `demo` command."""

import re
import tempfile

from hoi_jax.cli.main import main
from tests.report.pages import Page


def test_both_models_beat_the_majority_baseline_and_write_reports(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert main(["demo"]) == 0
    stdout = capsys.readouterr().out
    rows = re.findall(r"(\d+\.\d) +(\d+\.\d)$", stdout, re.MULTILINE)
    assert len(rows) == 3
    assert all(float(model) > float(baseline) + 20 for model, baseline in rows)
    reports = sorted(tmp_path.resolve().glob("hoi-jax-demo-*/*/run/report.html"))
    assert stdout.splitlines()[-2:] == [report.as_uri() for report in reports]
    assert all(score in Page(report).texts for (score, _), report in zip(rows, reports, strict=False))
    assert main(["demo", "--workdir", str(reports[0].parents[2])]) == 2
