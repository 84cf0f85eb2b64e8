"""The implementation of the bundled `web_search` and `scrape_webpage` tools."""
