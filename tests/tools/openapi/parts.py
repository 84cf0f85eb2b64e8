import json

from tests.compiler.helpers import infra

TEXT = {"type": "string"}


def parameter(name, location="query", schema=TEXT, **more):
    return {"name": name, "in": location, "schema": schema, **more}


def operation(name, *parameters, body=None, media="application/json", **more):
    content = {"requestBody": {"required": True, "content": {media: {"schema": body, **more}}}} if body else more
    return {"operationId": name, "parameters": list(parameters), **content}


def paths():
    size = {"type": "object", "properties": {"replicas": {"type": "integer"}}, "required": ["replicas"]}
    return {
        "/services/{service}": {
            "parameters": [parameter("service", "path")],
            "get": operation("get_service", parameter("zone")),
            "delete": operation("delete_service"),
        },
        "/services/{service}/scale": {"post": operation("scale_service", parameter("service", "path"), body=size)},
        "/services/export": {"get": operation("export_services")},
    }


def document(p, routes=None, **more):
    p.write("openapi.json", json.dumps({"openapi": "3.0.3", "paths": routes or paths(), **more}, indent=1))


def with_api(p, url, spec="tools: ['openapi:ops']", **server):
    """The agent's `spec` starts on line 10, and the server is on line 4 of infra.yaml."""
    server = {"id": "ops", "protocol": "openapi", "spec": "./openapi.json", "url": url, **server}
    infra(p, "ToolServerRegistry", json.dumps({"tool_servers": [server]}))
    p.agent(f"infra_refs: [infra.yaml]\n{spec}")


def schemas(request):
    return {tool["function"]["name"]: tool["function"]["parameters"] for tool in request["tools"]}
