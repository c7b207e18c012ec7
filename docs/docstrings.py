"""For the API reference: a docstring's ``names : description`` lines become a list, and its examples a code block."""

import re
from typing import Any

import griffe

SECTION = re.compile(r"^(\w+)\n-{3,}\n(.*?)(?=^\w+\n-{3,}\n|\Z)", re.MULTILINE | re.DOTALL)
ENTRY = re.compile(r"^(\w[\w, ]*) : ", re.MULTILINE)


def _format_section(section: re.Match) -> str:
    title, body = section.groups()
    body = f"```pycon\n{body.strip()}\n```" if title == "Examples" else ENTRY.sub(r"- `\1`: ", body)
    return f"**{title}**\n\n{body}\n\n"


class Sections(griffe.Extension):
    """Rewrites each docstring as it is read."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Called by griffe for each object."""
        if obj.docstring:
            obj.docstring.value = SECTION.sub(_format_section, obj.docstring.value)
