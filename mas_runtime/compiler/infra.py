"""Merges infra files. A later one wins for the model endpoint, for each tool server and for each remote agent."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mas_runtime.compiler.compilation import Compilation, folder_of
from mas_runtime.compiler.files import absolute
from mas_runtime.compiler.folders import read_server_sandbox
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.openapi.binding import DeclaredApi
from mas_runtime.compiler.overlays import Overlay, patch_document
from mas_runtime.compiler.schemas import load_schema
from mas_runtime.compiler.validation import check
from mas_runtime.core.bundled import LIBRARY
from mas_runtime.core.problems import Place, closest, display_path, suggest
from mas_runtime.core.secrets import MIN_SECRET_LENGTH, credentials_in_url, names_a_secret
from mas_runtime.spec.endpoint import Embedded, Endpoint, Price, expand, referenced_variable, variables_in
from mas_runtime.spec.model_checks import default_model
from mas_runtime.spec.openapi_tools import ApiServer
from mas_runtime.spec.teams import Remote
from mas_runtime.spec.tool_sources import OAuthClient, ToolServer

INFRA_SCHEMAS = {
    "LLMProxy": "llm",
    "LLMLocal": "llm",
    "InfraBundle": "infra-bundle",
    "ToolServerRegistry": "tool-servers",
    "Application": "application",
}
KINDS_WITHOUT_EFFECT = (
    *("InfraMiddleware", "InfraInterceptor", "ToolProvider", "ToolRegistry", "PersonalSecrets", "SecretsProvider"),
    *("Datastore", "Pipeline", "Library", "Control"),
)
_URL = re.compile(r"https?://", re.IGNORECASE)
_URL_WITH_SECRET = re.compile(r"://[^/]*:[^/]*@|[?&][\w-]*(key|token|secret|password)=", re.IGNORECASE)
_SETS_A_SECRET = re.compile(r"(key|token|secret|password|authorization)\s*[=:]\s*\S", re.IGNORECASE)
_CREDENTIAL_HEADER = re.compile(r"authorization|cookie", re.IGNORECASE)
_SERVER_KEYS = ("command", "args", "env", "cwd", "headers", "tools", "resources")
_ABOUT_A_SERVER = ("type", "transport", "disabled", "description")
_EDITOR_FOLDERS = (".vscode", ".cursor", ".gemini", ".kiro", ".roo", ".amazonq", ".junie", ".trae", ".claude")
_URL_KEYS = ("url", "serverUrl", "httpUrl")


class Infra:
    """The endpoint, tool servers and remote agents from the infra added so far."""

    def __init__(self, compilation: Compilation, overlays: list[Overlay]) -> None:
        self._compilation, self._findings, self._overlays = compilation, compilation.findings, overlays
        self.endpoint = Endpoint("none")
        self.endpoint_place = Place("standard:production")
        self._names_a_default = False
        self.servers: dict[str, ToolServer] = {}
        self.apis: dict[str, DeclaredApi] = {}
        self.disabled: dict[str, Node] = {}
        self.remotes: dict[str, Remote] = {}

    def add(self, references: Iterable[Node], chain: tuple[Path, ...] = ()) -> None:
        """Adds infra files, URLs or `standard:` names in order. `chain` holds the including files, to detect cycles."""
        for reference in references:
            if _URL.match(reference.text):
                self._add_url(reference)
            elif (path := self._locate(reference)) in chain:
                loop = " -> ".join(display_path(each) for each in (*chain, path) if each)
                self._findings.error(reference, f"infra includes itself: {loop}", "Remove one of the references.")
            elif path:
                before = self.endpoint
                self.add_file(path, chain)
                if self.endpoint is not before and not chain:
                    self.endpoint_place = reference.place

    def add_file(self, path: Path, chain: tuple[Path, ...] = ()) -> None:
        files = self._compilation.files
        document = files.yaml(path, self._findings)
        if document is None:
            return
        kind = document["kind"].text
        if is_mcp_servers_file(document):
            self._add_mcp_servers(document)
        elif kind in KINDS_WITHOUT_EFFECT:
            self._findings.warn(document["kind"], f"kind {kind} has no effect", "The reference can be removed.")
        elif kind not in INFRA_SCHEMAS:
            self._findings.error(document["kind"], "this is not an infra file", suggest(kind, INFRA_SCHEMAS))
        elif checked := files.checked(path, INFRA_SCHEMAS[kind], self._findings):
            name = checked["metadata"]["name"].text
            overlays = [
                each for each in self._overlays if each.kind == "Infra" and _overlay_applies(each, INFRA_SCHEMAS[kind])
            ]
            patched = patch_document(checked, "Infra", (name,), INFRA_SCHEMAS[kind], overlays, self._findings)
            spec = patched["spec"]
            self.add([*spec["includes"], *(entry["ref"] for entry in spec["entries"])], (*chain, path))
            for server in spec["tool_servers"]:
                self._add_server(server)
            if INFRA_SCHEMAS[kind] == "llm":
                self._set_endpoint(f"standard:{name}" if path.is_relative_to(LIBRARY) else name, spec)
                return
            for member, remote in spec["endpoints"].items():
                self.remotes[member] = read_remote(self._compilation, remote)

    def _locate(self, reference: Node) -> Path | None:
        if not reference.text.startswith("standard:"):
            return self._compilation.existing_file(reference)
        name = reference.text.removeprefix("standard:").replace("_", "-")
        known = [each.removesuffix(".yaml") for each in self._compilation.files.listing(LIBRARY / "infra")]
        if name in known:
            return LIBRARY / "infra" / f"{name}.yaml"
        remedy = suggest(reference.text, (f"standard:{each}" for each in known))
        self._findings.error(reference, f"unknown infra '{reference.text}'", remedy)
        return None

    def _add_url(self, reference: Node) -> None:
        if _url_holds_a_secret(reference.text):
            place = reference.place if reference.place.line else Place("--infra-ref")
            self._findings.error(place, "the URL holds a credential", "Take it out, and set MAS_MODEL_KEY.")
            return
        self.endpoint = Endpoint(reference.text, api_base=reference.text, api_key_env="MAS_MODEL_KEY")
        self.endpoint_place, self._names_a_default = reference.place, False

    def _set_endpoint(self, name: str, spec: Node) -> None:
        """Applies an LLMProxy or LLMLocal spec. One that names no server only adjusts the current endpoint."""
        proxy, client = spec.first("proxy", "server"), spec.get("client", "direct")
        endpoint = self.endpoint
        if spec["embedded"]:
            endpoint = Endpoint(name, "embedded", embedded=self._embedded(spec["embedded"]))
            if proxy:
                self._findings.warn(proxy, "a server has no effect beside `embedded`", "Remove one of them.")
        elif proxy["api_base"] or spec["client"]:
            api_base = keep_out_of_plan(self._compilation, proxy["api_base"], "api_base")
            endpoint = Endpoint(name, client, api_base, "OPENAI_API_KEY")
        changes: dict[str, Any] = {}
        models = spec["models"]
        for key, setting in (("llm", "default_model"), ("embed", "default_embedder")):
            if value := self._expanded(models["defaults"][key] or spec["defaults"][key]):
                changes[setting] = value
        self._names_a_default = "default_model" in changes or (self._names_a_default and endpoint is self.endpoint)
        others = endpoint.others | {
            key: self._other_server(f"{name}/{key}", block, endpoint.others.get(key))
            for key, block in spec["endpoints"].items()
        }
        mappings, routes = dict(endpoint.mappings), dict(endpoint.routes)
        for key, mapping in models["mappings"].items():
            wire_name = mapping["model"] or mapping.with_value(key) if mapping.is_map else mapping
            if value := self._expanded(wire_name):
                mappings[key] = value
                routes.pop(key, None)
            if (other := mapping["endpoint"]).text in others:
                routes[key] = other.text
            elif other:
                remedy = f"{suggest(other.text, others)} Declare it under spec.endpoints.".strip()
                self._findings.error(other, f"unknown endpoint '{other.text}'", remedy)
        prices = {key: Price(**each.pick("input", "output", "cached_input")) for key, each in models["prices"].items()}
        self.endpoint = dataclasses.replace(
            self._adjusted(endpoint, proxy),
            mappings=mappings,
            prices=endpoint.prices | prices,
            others=others,
            routes=routes,
            **changes,
        )

    def _other_server(self, name: str, block: Node, earlier: Endpoint | None) -> Endpoint:
        """An entry under `endpoints`. With an address it starts anew, so that no key follows it to another server."""
        if earlier and not block["api_base"]:
            return self._adjusted(earlier, block)
        if not block["api_base"]:
            self._findings.error(block, "this endpoint has no api_base", "Give it the server's URL.")
        api_base = keep_out_of_plan(self._compilation, block["api_base"], "api_base")
        return self._adjusted(Endpoint(name, api_base=api_base), block)

    def _adjusted(self, endpoint: Endpoint, proxy: Node) -> Endpoint:
        """The endpoint with the key, headers and limits that a `proxy` block sets."""
        changes = proxy.pick("max_retries")
        if proxy["timeout_seconds"]:
            changes["timeout_s"] = proxy.get("timeout_seconds")
        if proxy["api_key_env"]:
            changes["api_key_env"] = proxy.get("api_key_env") or None
            self._compilation.credentials.add(proxy["api_key_env"].text)
        return dataclasses.replace(endpoint, headers=endpoint.headers | self._texts(proxy["headers"]), **changes)

    def choose_default_model(self) -> None:
        """Sets the built-in default that suits the server, unless infra names one."""
        if not self._names_a_default:
            chosen = default_model(self.endpoint, self._compilation.env)
            self.endpoint = dataclasses.replace(self.endpoint, default_model=chosen)

    def _embedded(self, block: Node) -> Embedded:
        model = block["model"].text
        if model.endswith(".gguf") and referenced_variable(model) is None:
            model = str(absolute(model, folder_of(block["model"])))
        return Embedded(model, **block.pick("file", "context_window", "threads"))

    def _expanded(self, value: Node) -> str:
        if not variables_in(value.text):
            return value.text
        if not (text := expand(value.text, self._compilation.env)):
            self._findings.warn(value, f"{variables_in(value.text)[0]} is not set, so this has no effect", "Set it.")
        return text

    def _texts(self, block: Node) -> dict[str, str]:
        return {name: keep_out_of_plan(self._compilation, value, name) for name, value in block.items()}

    def _add_mcp_servers(self, document: Node) -> None:
        """Adds the servers in an `mcpServers` JSON file, as other MCP clients write it."""
        servers = document.first("mcpServers", "servers")
        if servers and not servers.is_map:
            self._findings.error(servers, "mcpServers must be a map", 'Write `{"NAME": {"command": "..."}}`.')
        for name, entry in servers.items():
            if entry.get("disabled") is True:
                self.servers.pop(name, None)
                self.disabled[name] = entry
                continue
            # VS Code has a `sandbox` too, whose values are maps.
            ours = (*_SERVER_KEYS, *([] if any(each.is_map for each in entry["sandbox"].children()) else ["sandbox"]))
            for key, value in entry.without(*ours, *_URL_KEYS, *_ABOUT_A_SERVER).items():
                match = closest(key, (*_SERVER_KEYS, "url"))
                remedy = f"Did you mean '{match}'?" if match else "It is a setting of another MCP client."
                self._findings.warn(value, f"'{key}' has no effect", remedy)
            fields = {key: entry[key] for key in ours if entry[key]} | {
                "id": name,
                "url": entry.first(*_URL_KEYS),
            }
            if kind := entry.first("type", "transport"):
                fields["transport"] = kind.with_value("http") if kind.text.lower().startswith("streamable") else kind
            server = check(Node.of(fields, entry.place), "tool-servers#ToolServer", self._findings, name=name)
            self._add_server(self._in_project(server, folder_of(document)))

    def _in_project(self, server: Node, folder: Path) -> Node:
        """A server from an editor's folder, such as .vscode, with paths that start where the editor starts them."""
        editor = next((each for each in (folder, folder.parent) if each.name in _EDITOR_FOLDERS), None)
        if editor is None or not server["command"]:
            return server
        project = f"${{workspaceFolder}}/{self._compilation.stored(editor.parent)}".removesuffix("/.")

        def moved(node: Node) -> Node:
            if node.is_map:
                return node.with_value({key: moved(each) for key, each in node.items()})
            if node.is_list:
                return node.with_value([moved(each) for each in node])
            return node.with_value(node.text.replace("${workspaceFolder}", project)) if "${" in node.text else node

        server, cwd = moved(server), server.get("cwd", ".")
        # A cwd that climbs out of the editor's folder was written to start from the file.
        if cwd.startswith(("..", "$", "~", "env:")):
            return server
        return server.with_key("cwd", server.with_value(str(editor.parent / cwd)))

    def _add_server(self, server: Node) -> None:
        if server.get("protocol") == "local":
            return
        name, url = server["id"].text, server.first("url", "endpoint")
        if server.get("protocol") == "openapi":
            self._add_api(server, name, url)
            return
        if server["spec"]:
            self._findings.error(server["spec"], "an MCP server has no spec", "Add `protocol: openapi`, or remove it.")
        self.apis.pop(name, None)
        transport = server.get("transport", "stdio" if server["command"] else "http")
        if not (server["command"] if transport == "stdio" else url):
            needed = "command" if transport == "stdio" else "url"
            self._findings.error(server, f"the server '{name}' has no {needed}", "Give it a command or a url.")
        for key in (
            ("url", "endpoint", "headers", "oauth")
            if transport == "stdio"
            else ("command", "args", "env", "cwd", "sandbox")
        ):
            if server[key].value:
                self._findings.warn(server[key], f"{key} has no effect on a {transport} server", "Remove it.")
        arguments = list(server["args"])
        flags = ["", *(each.text if each.text.startswith("-") and "=" not in each.text else "" for each in arguments)]
        declared = server["tools"].is_list and "*" not in server.get("tools")
        self._compilation.origins[f"/server/{name}"] = server.place
        self.disabled.pop(name, None)
        self.servers[name] = ToolServer(
            name,
            "streamable-http" if transport == "http" else transport,
            keep_out_of_plan(self._compilation, url, "url"),
            self._texts(server["headers"]),
            server["command"].text,
            tuple(keep_out_of_plan(self._compilation, each, flags[at]) for at, each in enumerate(arguments)),
            self._texts(server["env"]),
            self._compilation.stored(absolute(server.get("cwd", "."), folder_of(server))),
            server.get("timeout", 30.0),
            tuple(server.get("tools")) if declared else None,
            sandbox=read_server_sandbox(self._compilation, server["sandbox"]) if transport == "stdio" else None,
            resources=server.get("resources", False),
            oauth=self._oauth(server["oauth"]) if server["oauth"].is_map and transport != "stdio" else None,
        )

    def _oauth(self, block: Node) -> OAuthClient:
        grant = block.get("grant", "authorization_code")
        needs = [("client_secret", "client_id"), ("client_id", "issuer")]
        needs += [("grant", "client_secret")] if grant == "client_credentials" else []
        for key, needed in needs:
            if block[key] and not block[needed]:
                self._findings.error(block[key], f"with this {key}, oauth needs '{needed}'", "Add it.")
        if grant == "client_credentials" and block["redirect_uri"]:
            self._findings.warn(block["redirect_uri"], "redirect_uri has no effect with this grant", "Remove it.")
        scopes = tuple(word for each in block["scopes"] for word in each.text.split())
        return OAuthClient(grant, scopes=scopes, **self._texts(block.without("grant", "scopes")))

    def _add_api(self, server: Node, name: str, url: Node) -> None:
        shared = ("id", "protocol", "spec", "name", "description", "url", "endpoint", "headers", "timeout", "tools")
        for key, value in server.without(*shared).items():
            if not key.startswith("x-"):
                self._findings.warn(value, f"{key} has no effect on an OpenAPI server", "Remove it.")
        if url and not (_URL.match(url.text) or variables_in(url.text)):
            self._findings.error(url, f"the url of '{name}' must start with https:// or http://", "Correct it.")
        document, spec = None, server["spec"]
        if not spec:
            self._findings.error(server, f"the server '{name}' has no spec", "Add `spec: ./openapi.yaml`.")
        elif _URL.match(spec.text):
            self._findings.error(spec, "spec must be a file", "Download the document, so that it can be reviewed.")
        else:
            document = self._compilation.existing_file(spec, folder_of(spec))
        self._compilation.origins[f"/server/{name}"] = server.place
        self.servers.pop(name, None)
        address = keep_out_of_plan(self._compilation, url, "url")
        api = ApiServer(name, address, self._texts(server["headers"]), server.get("timeout", 30.0))
        self.apis[name] = DeclaredApi(api, document, server)


def _overlay_applies(overlay: Overlay, schema: str) -> bool:
    """Whether an Infra overlay is for this schema. With no target name, its keys decide which kind it patches."""
    keys = {key for key, _ in overlay.patch.items()}
    having = {
        each for each in INFRA_SCHEMAS.values() if keys & set(load_schema(each)["properties"]["spec"]["properties"])
    }
    return bool(overlay.target["name"]) or not having or schema in having


def is_mcp_servers_file(document: Node) -> bool:
    return "mcpServers" in document or (document["servers"].is_map and not document["kind"])


def read_remote(compilation: Compilation, block: Node) -> Remote:
    compilation.credentials.update(key.text for key in block["api_key_env"])
    url = keep_out_of_plan(compilation, block["url"], "url")
    return Remote(url, block["api_key_env"].text, block.get("timeout_seconds", 300.0))


def keep_out_of_plan(compilation: Compilation, value: Node, name: str) -> str:
    """The text to store for a value.

    Plans are written to disk, so a literal secret is replaced by a reference to its place in the file.
    """
    secret = names_a_secret(name) or _CREDENTIAL_HEADER.search(name)
    if not value.text or not (secret or _url_holds_a_secret(value.text) or _SETS_A_SECRET.search(value.text)):
        return value.text
    if variables := variables_in(value.text):
        compilation.credentials.update(variables)
        # A key may still be written out, beside a variable or in its fallback.
        written = credentials_in_url(expand(value.text, {}))
        if all(len(each) < MIN_SECRET_LENGTH for each in written.values()):
            return value.text
    reference = _reference_to(compilation, value)
    compilation.credentials.add(reference)
    compilation.written_credentials[reference] = value.text
    return f"env:{reference}"


def _reference_to(compilation: Compilation, value: Node) -> str:
    return f"@{compilation.stored(Path(value.place.file))}#{value.place.line}:{value.place.column}"


def _url_holds_a_secret(text: str) -> bool:
    return bool(_URL_WITH_SECRET.search(text) or credentials_in_url(text))
