import io

import pytest
from pypdf import PdfWriter
from pypdf.generic import DictionaryObject, NameObject, StreamObject

from mas_runtime import SetupError
from mas_runtime.documents import extraction
from tests.compiler.helpers import refused
from tests.documents.test_attachments import sent
from tests.support.in_process import ask
from tests.support.project import texts
from tests.support.provider import calls, say, tool_call
from tests.support.web import pdf

COUNT = """
    import asyncio
    running, full = 0, asyncio.Event()
    async def count():
        global running
        running = most = running + 1
        if running == 64:
            asyncio.get_running_loop().call_later(0.1, full.set)  # Time for any call beyond the limit to start.
        await full.wait()
        running -= 1
        return most
"""


def test_only_so_many_calls_of_a_reply_run_at_once(inside):
    inside.write("tools/count.py", COUNT)
    inside.agent("tools: [{name: count, effect: read}]")
    ask(inside, calls(*(tool_call("count", {}) for _ in range(100))), say("ok"))
    counts = list(map(int, texts(inside.last, "tool")))
    assert (len(counts), max(counts)) == (100, 64)


def test_a_huge_tool_file_is_refused_unread(inside):
    inside.write("tools/big.py", "#" * 10_000_001)
    inside.agent("tools: [big]")
    assert "limit of 10 MB" in refused()


@pytest.mark.parametrize("in_a_form", [False, True])
def test_a_small_pdf_that_unpacks_to_a_huge_page_is_refused(inside, in_a_form):
    writer, stream = PdfWriter(), StreamObject()
    page = writer.add_blank_page(300, 300)
    stream.set_data(b"q Q " * 1_300_000)
    if in_a_form:
        forms = DictionaryObject({NameObject("/X"): writer._add_object(stream.flate_encode())})
        page[NameObject("/Resources")] = DictionaryObject({NameObject("/XObject"): writer._add_object(forms)})
    else:
        page.replace_contents(stream.flate_encode())
    writer.write(file := io.BytesIO())
    with pytest.raises(SetupError, match="page 1 than the limit"):
        sent(inside, ("a.pdf", file.getvalue()))


def test_a_pdf_is_read_only_for_so_long(inside, monkeypatch):
    monkeypatch.setattr(extraction, "MAX_PDF_SECONDS", -1)
    with pytest.raises(SetupError, match="takes longer"):
        sent(inside, ("a.pdf", pdf("text")))
