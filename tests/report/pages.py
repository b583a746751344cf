"""A parser of reports, which also checks that they contain no scripts and no external references."""

import re
from html.parser import HTMLParser

SPECIAL_NAMES = ["<script>x(1)</script>", "$\\frac{$", "_under", "持つ", "long" * 45, '"&amp;--></svg>']


class Page(HTMLParser):
    """The tags, links and text nodes of the report at `path`."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts, self.svg_texts, self.headings = [], [], [], [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(self.texts)
        assert not {"script", "link", "iframe", "img", "object"} & set(self.tags)
        assert all(link.startswith(("#", "data:image/")) for link in self.links)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        for name, value in attributes:
            assert not name.startswith("on")
            self.links += [value] if name in ("href", "xlink:href", "src") else re.findall(r"url\((.*?)\)", value or "")

    def handle_data(self, data):
        if data.strip():
            self.texts.append(data)
            {"text": self.svg_texts, "h2": self.headings}.get(self.tags[-1], []).append(data)

    @property
    def photo_count(self):
        return sum(link.startswith("data:image/jpeg") for link in self.links)
