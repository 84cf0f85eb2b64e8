import socket
import ssl
import subprocess
import sys

import pytest
import trustme
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from mas_runtime import Agent
from tests.support.collector import Collector
from tests.support.project import wait_for
from tests.support.provider import say


@pytest.fixture
def export(p, collector, monkeypatch, caplog):
    """One turn with these `OTEL_` variables. Gives the warnings."""
    p.agent()

    def run(meanwhile=lambda: True, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"OTEL_{name}", value)
        p.llm.script.append(say("ok"))
        agent = Agent.load("agent.yaml", flavour="traced")
        try:
            assert agent.run_sync("hi").answer == "ok"
            wait_for(meanwhile)
        finally:
            agent.close()
        return caplog.messages

    return run


def test_variables_come_from_env_files_too(p, collector, export):
    p.write(
        ".env",
        f"""
        OTEL_EXPORTER_OTLP_TRACES_ENDPOINT={collector.url}/own?x=1
        OTEL_EXPORTER_OTLP_HEADERS="Authorization=Bearer%20abc==, x-team = a b"
        OTEL_EXPORTER_OTLP_COMPRESSION=gzip
        OTEL_SERVICE_NAME=desk
        OTEL_RESOURCE_ATTRIBUTES=service.name=other,deployment.environment.name=caf%C3%A9
        OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE=Delta
        OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT=30
        """,
    )
    assert export() == []
    assert {request.path for request in collector.requests} == {"/own?x=1", "/v1/metrics"}
    sent = {
        (each.headers["authorization"], each.headers["x-team"], each.headers["content-encoding"])
        for each in collector.requests
    }
    assert sent == {("Bearer abc==", "a b", "gzip")}
    [span] = collector.named("invoke_agent clerk")
    assert (span.resource["service.name"], span.resource["deployment.environment.name"]) == ("desk", "café")
    assert len(span.attributes["gen_ai.input.messages"]) == 30 and {each.temporality for each in collector.points} == {
        1
    }


@pytest.mark.parametrize(
    ("variables", "paths"),
    [
        ({"SDK_DISABLED": "True"}, []),
        ({"TRACES_EXPORTER": "none"}, ["/v1/metrics"]),
        ({"METRICS_EXPORTER": "none"}, ["/v1/traces"]),
        ({"TRACES_SAMPLER": "traceidratio", "TRACES_SAMPLER_ARG": "0"}, ["/v1/metrics"]),
    ],
)
def test_signals_can_be_switched_off(collector, export, variables, paths):
    assert export(**variables) == [] and [request.path for request in collector.requests] == paths


@pytest.mark.parametrize(
    ("name", "value", "arrives"),
    [
        ("EXPORTER_OTLP_PROTOCOL", "grpc", True),
        ("EXPORTER_OTLP_TIMEOUT", "soon", True),
        ("EXPORTER_OTLP_HEADERS", "Bearer hush-hush", True),
        ("EXPORTER_OTLP_HEADERS", "a=hush%0D%0Ab: c", True),
        ("BSP_SCHEDULE_DELAY", "nan", True),
        ("TRACES_SAMPLER", "xray", True),
        ("EXPORTER_OTLP_ENDPOINT", "hush-hush", False),
    ],
)
def test_a_bad_value_costs_one_warning_that_names_it(collector, export, name, value, arrives):
    [warning] = export(**{name: value})
    assert f"OTEL_{name}" in warning and value not in warning and bool(collector.spans) == arrives


@pytest.mark.parametrize("trouble", ["refuses", "hangs"])
def test_a_collector_in_trouble_costs_one_warning(p, collector, trouble):
    p.agent()
    collector.hangs = True
    p.env["OTEL_EXPORTER_OTLP_TIMEOUT"] = "600000"
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        if trouble == "refuses":
            p.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        done = p.chat(say("ok"), args=["--flavour", "prod"])
    [warning] = done.stderr.splitlines()
    assert done.stdout == "ok\n" and warning.startswith("warning: cannot send") and "127.0.0.1" in warning


def test_a_busy_collector_is_tried_again_while_the_agent_lives(collector, export):
    collector.script = [(503, b"")]
    warnings = export(lambda: len(collector.spans) == 2, BSP_SCHEDULE_DELAY="10", METRICS_EXPORTER="none")
    assert warnings == [] and collector.requests[0].body == collector.requests[1].body


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((401, b""), "HTTP 401"),
        ((302, b""), "HTTP 302"),
        ((200, ExportTraceServiceResponse(partial_success={"rejected_spans": 2}).SerializeToString()), "rejected 2"),
    ],
)
def test_a_refusal_is_named(collector, export, reply, cause):
    collector.script = [reply]
    [warning] = export(METRICS_EXPORTER="none")
    assert cause in warning and len(collector.requests) == 1


def test_tls_in_both_directions(export, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(tmp_path / "client.pem")
    secured = Collector(context)
    try:
        [warning] = export(EXPORTER_OTLP_ENDPOINT=secured.url)
        assert "certificate" in warning and not secured.requests
        files = {"CERTIFICATE": tmp_path / "ca.pem", "CLIENT_CERTIFICATE": tmp_path / "client.pem"}
        assert export(**{f"EXPORTER_OTLP_{name}": str(path) for name, path in files.items()}) == [warning]
        assert len(secured.spans) == 2
    finally:
        secured.close()


def test_a_time_out_of_zero_is_no_limit(collector, export):
    assert export(EXPORTER_OTLP_TIMEOUT="0") == [] and len(collector.spans) == 2


def test_a_script_that_never_closes_its_agent_still_reports(p, collector):
    p.agent()
    p.llm.script.append(say("ok"))
    script = "from mas_runtime import Agent; Agent.load('agent.yaml', flavour='prod').run_sync('hi')"
    subprocess.run([sys.executable, "-c", script], cwd=p.root, env=p.env, check=True, timeout=60)
    assert len(collector.spans) == 2
