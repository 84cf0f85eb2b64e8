"""How the console's files are served."""

from tests.server.served import Served


def test_the_files_have_a_strict_policy_and_are_checked_at_each_visit(shared):
    _, server = shared
    for path, kind in (("/console", "text/html"), ("/console/main.js", "text/javascript")):
        reply = server.http(path)
        policy = reply.headers["content-security-policy"]
        assert reply.headers["content-type"].startswith(kind) and reply.headers["cache-control"] == "no-cache"
        assert "default-src 'none'" in policy and "unsafe" not in policy and "*" not in policy and ":" not in policy
        assert server.http(path, headers={"If-None-Match": reply.headers["etag"]}).status == 304
    for name in ("missing.js", "..", "..%2F__init__.py", "%00", "x" * 300):
        assert server.http(f"/console/{name}").error["code"] == "not_found"


def test_no_console_leaves_it_out(p):
    p.agent()
    server = Served(p, "--no-console")
    assert [server.http(path).status for path in ("/console", "/console/main.js", "/v1/health")] == [404, 404, 200]
