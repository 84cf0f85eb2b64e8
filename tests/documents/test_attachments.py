import base64
import io
import zipfile

import pytest

from mas_runtime import Agent, SetupError
from tests.support.provider import say
from tests.support.web import pdf

PNG = bytes.fromhex(
    "89504e470d0a1a0a0000000d49484452000000010000000108000000003a7e9b550000000a49444154789c636000000002000148afa4710000000049454e44ae426082"
)
SAVED = [
    *[(encoding, "Le café coûte 5 € à Brest.\nПривет") for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")],
    ("cp1252", "Le café coûte 5 € à Paris, déjà payé.\nLa réunion de jeudi est reportée à la semaine prochaine.\nMerci de prévenir l’équipe avant midi."),
    ("cp1252", "El niño comió mañana, ¿sí?"),
    ("cp1252", "name;price\nJosé;£5\nZoë;3°C\nSøren;“ok”"),
    ("cp1250", "Příliš žluťoučký kůň úpěl ďábelské ódy."),
    ("cp1254", "Toplantı saat üçte başlıyor, değil mi?"),
    ("mac_roman", "Grüße aus München, schöne Straße"),
    ("cp1251", "Привет, как дела? Сегодня хорошая погода."),
    ("cp932", "今日は良い天気ですね。会議は三時からです。"),
    ("gb18030", "今天天气很好，我们下午三点开会。"),
]  # fmt: skip


def sent(p, *attachments):
    p.agent()
    p.llm.script.append(say("ok"))
    with Agent.load("agent.yaml") as agent:
        agent.run_sync("hi", attachments=attachments)
    return p.last["messages"][-1]["content"]


def words(content):
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


def test_text_an_image_and_a_pdf_reach_the_model(p):
    p.agent()
    p.write("notes/memo.txt", "The code word is marzipan.")
    (p.root / "dot.jpg").write_bytes(PNG)
    (p.root / "tides.pdf").write_bytes(pdf("High water", None, "Low water"))
    p.chat(say("ok"), args=[f"--attach={name}" for name in ("notes/memo.txt", "dot.jpg", "tides.pdf")])
    content = p.last["messages"][-1]["content"]
    assert "Attached file memo.txt:\n```\nThe code word is marzipan.\n```" in words(content)
    assert "[page 1]\nHigh water\n\n[page 2]\n(no text: blank, or a picture)\n\n[page 3]\nLow water" in words(content)
    assert {
        "type": "image_url",
        "image_url": {"url": "data:image/png;base64," + base64.b64encode(PNG).decode()},
    } in content


@pytest.mark.parametrize(("encoding", "text"), SAVED)
def test_text_reads_the_same_however_it_was_saved(inside, encoding, text):
    got = words(sent(inside, ("memo.txt", text.replace("\n", "\r\n").encode(encoding))))
    assert f"```\n{text}\n```" in got and ("guessed" in got) != encoding.startswith("utf")


def test_utf8_with_a_damaged_byte_is_still_utf8(inside):
    assert "Grüße aus Köln \ufffd" in words(sent(inside, ("log.txt", "Grüße aus Köln €".encode()[:-1])))


def test_a_file_cannot_close_its_own_fence(inside):
    assert "a b.md:\n````\n```\nx\n```\n````" in words(sent(inside, ("a\nb.md", b"```\nx\n```\n")))


def test_a_scan_goes_whole(inside):
    scan = pdf(None)
    file = {"filename": "scan.pdf", "file_data": "data:application/pdf;base64," + base64.b64encode(scan).decode()}
    assert {"type": "file", "file": file} in sent(inside, ("scan.pdf", scan))


def test_a_pdf_that_only_restricts_editing_is_read(inside):
    assert "High water" in words(sent(inside, ("a.pdf", pdf("High water", password=""))))


def workbook():
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>" * 100)
    return out.getvalue()


REFUSED = {
    "meno.txt does not exist. Did you mean 'memo.txt'": "meno.txt",
    "is a folder": ".",
    "is a URL": "http://127.0.0.1/a.pdf",
    "is empty": ("a.txt", b""),
    "over the limit of 20 MB": ("a.txt", b"a" * 20_000_001),
    "Save it as CSV": ("a.xlsx", workbook()),
    "Convert it to PNG or JPEG": ("a.bmp", b"BM:\0\0\0\0\0\0\x006\0\0\0(\0\0\0\1\0\0\0\xff\xff\xff\0"),
    "is not text, a PDF": ("a.out", bytes(range(256))),
    "does not hold what its name says": ("a.png", b"<html>Sign in</html>"),
    "locked with a password": ("a.pdf", pdf("x", password="word")),
    "is a PDF that cannot be read": ("a.pdf", b"%PDF-1.7\nbroken"),
}


@pytest.mark.parametrize("why", REFUSED)
def test_refusals_give_the_cause_before_any_model_call(inside, why):
    inside.write("memo.txt", "x")
    with pytest.raises(SetupError, match=why):
        sent(inside, REFUSED[why])
    assert not inside.llm.requests


def test_the_command_line_exits_1_on_a_missing_file(p):
    p.agent()
    assert "the attachment nope.txt does not exist" in p.chat(args=["--attach", "nope.txt"], code=1).stderr
