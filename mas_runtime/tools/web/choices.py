"""The web tools' settings that the model may choose. A value in the manifest is both the default and the limit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from mas_runtime.core.messages import Json

MAX_RESULTS = 20
SEARCH_DEPTHS = ("ultra-fast", "fast", "basic", "advanced")


class Choice(NamedTuple):
    schema: Json
    values: Sequence[Any]
    """From the cheapest to the most costly."""

    def limited(self, chosen: Any, limit: Any) -> Any:
        """The cheaper of the two. A limit that is not valid is passed on, for the tool to report."""
        limit = limit.strip().lower() if isinstance(limit, str) else limit
        is_within = limit in self.values and chosen in self.values[: self.values.index(limit)]
        return chosen if is_within else limit


CHOICES = {
    "web_search": {
        "num_results": Choice(
            {"type": "integer", "minimum": 1, "description": "The most results to give."}, range(1, MAX_RESULTS + 1)
        ),
        "search_depth": Choice(
            {"type": "string", "enum": list(SEARCH_DEPTHS), "description": "A deeper search is slower."}, SEARCH_DEPTHS
        ),
    },
    "scrape_webpage": {
        "extract_links": Choice({"type": "boolean", "description": "Also list the page's links."}, (False, True)),
    },
}
"""By the name of the bundled function, and then by parameter."""
