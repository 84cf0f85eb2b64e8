import pytest

from tests.support.collector import Collector


@pytest.fixture
def collector(inside, monkeypatch):
    """With the flavour `traced`, which is `prod` with content."""
    receiver = Collector()
    inside.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = receiver.url
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    inside.write("flavours/traced.yaml", "spec: {telemetry: {backend: otlp, path: logs}}")
    yield receiver
    receiver.close()
