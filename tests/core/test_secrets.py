"""Parts of secrets, and the keys in URLs."""

import json
import random
import string

import pytest

from mas_runtime.core.secrets import SECRETS_IN_USE, Secrets, shorten

KEY = "sk-ant-api03-Zq7Lw2Xv9Rt4Bn6Mk1Pj8Hd3Fs5Gc0YaUe"
JWT = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.eyJpc3MiOiJzaG9wIn0.Zq7Lw2Xv9Rt4Bn6Mk1Pj8Hd3Fs5Gc0Ya"


@pytest.mark.parametrize(("text", "shown"), [
    (f"got {KEY[:-1]}\n[cut]", "got [redacted]\n[cut]"),
    (f"got {KEY[:21]}", "got [redacted]"),
    (f"…{KEY[-12:]} was refused", "…[redacted] was refused"),
    (f"input_value='{KEY[:24]}...{KEY[-23:]}'", "input_value='[redacted]...[redacted]'"),
    (f"{KEY[:25]}\n{KEY[25:]}", "[redacted]\n[redacted]"),
    (f"{KEY[:30]}{KEY[20:]} {KEY}", "[redacted][redacted] [redacted]"),
])  # fmt: skip
def test_either_end_of_a_key_is_redacted_and_can_be_restored(text, shown):
    secrets = Secrets([{"A_KEY": KEY}])
    sealed = secrets.redact(text, "seal")
    assert secrets.occur_in_json(json.dumps(text, ensure_ascii=False))
    assert secrets.redact(text) == Secrets().restore(sealed, "seal") == shown
    assert secrets.restore(sealed, "seal") == text


def test_any_pieces_of_keys_are_restored_as_they_were():
    chance = random.Random(1)
    for _ in range(500):
        key = "".join(chance.choices(chance.choice(["a1", string.ascii_letters + '0123456789-_"é']), k=40))
        secrets = Secrets([{"A_KEY": key, "B_KEY": key[10:] + key[:15]}])
        pieces = [chance.choice([key[:at], key[at:], " "]) for at in chance.choices(range(40), k=5)]
        assert secrets.restore(secrets.redact("".join(pieces), "seal"), "seal") == "".join(pieces)


@pytest.mark.parametrize(("secret", "text"), [
    (KEY, "Keys start with sk-ant-api03-, as in sk-ant-api03-AAAAbbbb1111."),
    (JWT, JWT.rpartition(".")[0] + ".another"),
    ("https://h4x9k2m7q1z8.example.com/hooks/T0A1B2C3D4/Zq7Lw2Xv9Rt4Bn6M", "https://h4x9k2m7q1z8.example.com/hooks/T0A1B2C3D4/"),
    ("https://example.com/gpt4omini2x?key=Zq7Lw2Xv9Rt4Bn6M", "cannot reach https://example.com/gpt4omini2x"),
    ("/var/folders/zyx9vpx3vq6csf/service-account.json", "/var/folders/zyx9vpx3vq6csf/notes.json"),
    ("customer_orders_by_region_2024", "customer_orders_by_month, and orders_by_region_2024"),
    ("DefaultEndpointsProtocol=https;AccountKey=Zq7Lw2Xv9Rt4Bn6M", "DefaultEndpointsProtocol=https;AccountKey=..."),
])  # fmt: skip
def test_what_a_secret_shares_with_ordinary_text_stays(secret, text):
    assert Secrets([{"A_KEY": secret}]).redact([text, secret]) == [text, "[redacted]"]


def test_an_echo_does_not_tell_whether_the_next_character_was_guessed():
    secrets = Secrets([{"A_KEY": KEY}])
    guesses = [guess for each in string.ascii_letters for guess in (KEY[:25] + each, each + KEY[-15:])]
    assert set(secrets.redact(guesses)) == {"[redacted]"}


def test_a_stream_shows_no_part_of_a_key_wherever_it_is_split():
    secrets, text = Secrets([{"A_KEY": KEY}]), f"a {KEY} b {KEY[:40]}!"
    for size in range(1, len(text)):
        whole = held = ""
        for at in range(0, len(text), size):
            shown, held = secrets.split_stream(held + text[at : at + size])
            whole += shown
        assert whole + held == "a [redacted] b [redacted]!"


def test_a_cut_stops_before_a_secret():
    secrets = Secrets([{"A_PASSWORD": "open sesame"}])
    SECRETS_IN_USE.add(secrets)
    cuts = {shorten("say open sesame!", length) for length in range(4, 17)}
    assert cuts == {"say ", "say open sesame", "say open sesame!"}


@pytest.mark.parametrize(("variable", "value", "text", "shown"), [
    ("OPENAI_BASE_URL", "https://h/v1?api-version=2024-10-21&api-key=open-sesame", "2024-10-21 open-sesame", "2024-10-21 [redacted]"),
    ("SEARXNG_URL", "https://h/?code=open%2Fsesame", "open%2Fsesame open/sesame", "[redacted] [redacted]"),
    ("REDIS_URL", "redis://:open-sesame@h/0", "redis://:open-sesame@h/0", "redis://:[redacted]@h/0"),
    ("DB", "postgres://me:postgres@h", "postgres://me:postgres@h", "postgres://me[redacted]h"),
    ("OTEL_EXPORTER_OTLP_HEADERS", "team=shipping,Authorization=Bearer%20open-sesame", "shipping open-sesame", "shipping [redacted]"),
])  # fmt: skip
def test_a_key_inside_any_variable(variable, value, text, shown):
    secrets = Secrets([{variable: value}])
    assert secrets.redact(text) == shown
    assert secrets.restore(secrets.redact(text, "seal"), "seal") == text
