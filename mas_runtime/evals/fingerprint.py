"""Fingerprints the agent and servers behind a scenario, so that stored runs are repeated when one of them changes.

A Plan holds only the names of environment variables, so its digest alone would miss a server that has moved. The
variables' values go into a digest and are never stored. API keys are left out, so rotating one discards no runs.
"""

from __future__ import annotations

import contextlib
import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

from mas_runtime.compiler.variables import variables_for
from mas_runtime.core.messages import digest
from mas_runtime.engines.mock import cache_file
from mas_runtime.llm.providers import api_provider, variable_stems
from mas_runtime.spec.endpoint import Endpoint, expand, variables_in
from mas_runtime.spec.plan import AgentPlan, Plan
from mas_runtime.tools.web.search_services import SERVICES

_Env = Mapping[str, str]
_Settings = dict[str, str]

# Not the package's version: an upgrade keeps stored runs. Changing this value makes every user pay for them again.
_KEY_VERSION = "0.1.0"
_SECRET = r"(?:key|token|secret|password|passwd|credentials?|authorization|auth|cookie|signature|sig|key_id|[_-]pat)"
_SECRET_NAME = re.compile(rf"{_SECRET}$", re.IGNORECASE)
_SECRET_IN_URL = re.compile(rf"(?<=://)[^/?#\s]*@|(?<=[?&])[\w-]*{_SECRET}=[^&#\s]*", re.IGNORECASE)
# Not all of a provider's variables: GITHUB_RUN_ID, for one, changes with every job.
_SELECTS_SERVER = re.compile(r"BASE$|URL|ENDPOINT|HOST|REGION|LOCATION|PROJECT|ACCOUNT|PROFILE|DEPLOYMENT|API_VERSION")
_OTHER_STEMS = {"bedrock": "AWS", "sagemaker": "AWS", "vertex_ai": "GOOGLE_CLOUD", "huggingface": "HF"}
_QUOTED_NAME = re.compile(rb"""["']([A-Z][A-Z0-9_]+)["']""")


def fingerprint(plan: Plan) -> str:
    """Returns a digest of the Plan, the models' addresses, the mock cache, and the variables that affect answers."""
    env = variables_for(plan).env
    endpoints = [each for agent in plan.agents.values() for each in (agent.endpoint, *agent.endpoint.others.values())]
    addresses = [_address(each, env) for each in endpoints]
    cache = cache_file(plan)
    if any(each.client == "mock" for each in endpoints) and cache.is_file():
        addresses.append(hashlib.sha256(cache.read_bytes()).hexdigest())
    settings = {key: found for key in plan.agents if (found := _agent_settings(plan, key, env))}
    # Empty settings are left out, so that runs which the first release stored keep their names.
    return digest([plan.digest, addresses, _KEY_VERSION, *([settings] if settings else [])])


def model_fingerprint(endpoint: Endpoint, model: str, env: _Env) -> str:
    """Returns a digest of the server that answers for `model`."""
    endpoint = endpoint.for_model(model)
    return digest([_without_secrets(_address(endpoint, env)), _model_settings(endpoint, model, env)])[:16]


def _address(endpoint: Endpoint, env: _Env) -> str:
    return expand(endpoint.embedded.model if endpoint.embedded else endpoint.api_base, env)


def _agent_settings(plan: Plan, key: str, env: _Env) -> _Settings:
    agent, written = plan.agents[key], plan.as_json["agents"][key]
    servers = [[tool.get("server"), tool["options"]] for tool in written["tools"]]
    memory = agent.memory.url if agent.memory else ""
    settings = dict(_referenced_variables([servers, written["remote"], memory], env)) | _variables_in_code(
        plan, agent, env
    )
    if not (agent.is_team or agent.remote):
        models = agent.model_names
        if agent.embedder.type == "provider":
            models.append(agent.embedder.model or agent.endpoint.default_embedder or "")
        for model in models:
            settings |= _model_settings(agent.endpoint.for_model(model), model, env)
    if any(tool.code and tool.code.file.endswith("/web_search.py") for tool in agent.tools):
        settings |= _non_secret_values(["SEARCH_PROVIDER", *(each.url_variable for each in SERVICES.values())], env)
        settings |= {name: "set up" for name, each in SERVICES.items() if env.get(each.enabled_by)}
    return settings


def _model_settings(endpoint: Endpoint, model: str, env: _Env) -> _Settings:
    if endpoint.client in ("mock", "embedded"):
        return {}
    provider, names = api_provider(endpoint, endpoint.wire_name(model)), []
    if provider != "openai":
        stems = [*variable_stems(provider), *(stem for name, stem in _OTHER_STEMS.items() if provider.startswith(name))]
        prefixes = tuple(f"{stem}_" for stem in stems)
        names = [name for name in env if name.startswith(prefixes) and _SELECTS_SERVER.search(name)]
    elif endpoint.client == "litellm" and not endpoint.api_base:
        names = ["OPENAI_BASE_URL"]
    return _non_secret_values(names, env) | dict(_referenced_variables(endpoint.headers, env))


def _referenced_variables(written: Any, env: _Env) -> Iterator[tuple[str, str]]:
    """Yields the name and value of each set variable that any string in `written` refers to."""
    if isinstance(written, str):
        yield from _non_secret_values(variables_in(written), env).items()
    elif isinstance(written, dict):
        yield from _referenced_variables([each for name, each in written.items() if not _SECRET_NAME.search(name)], env)
    elif isinstance(written, list | tuple):
        for each in written:
            yield from _referenced_variables(each, env)


def _variables_in_code(plan: Plan, agent: AgentPlan, env: _Env) -> _Settings:
    """Returns the variables whose names are quoted in the user's Python files, as in `os.environ["SHOP_URL"]`."""
    code = [tool.code for tool in agent.tools if tool.code]
    code += [*(each.code for each in agent.context_providers), agent.pattern.code]
    code += [agent.embedder.code] if agent.embedder.code else []
    names: list[bytes] = []
    for file in {each.file for each in code if each.file and not each.file.startswith("@")}:
        with contextlib.suppress(OSError):  # The first run reports it.
            names += _QUOTED_NAME.findall(plan.path(file).read_bytes())
    return _non_secret_values([name.decode() for name in names], env)


def _non_secret_values(names: list[str], env: _Env) -> _Settings:
    def is_relevant(name: str) -> bool:
        # `@FILE#LINE:COLUMN` names a secret that is written in a manifest. It matters only if it is a URL.
        return "://" in env[name] if name.startswith("@") else not _SECRET_NAME.search(name)

    return {name: _without_secrets(env[name]) for name in names if env.get(name) and is_relevant(name)}


def _without_secrets(value: str) -> str:
    return _SECRET_IN_URL.sub("", value)
