"""Loads an experiment: compiles a Plan for each scenario, and reads the dataset."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mas_runtime.compiler.compilation import Compilation
from mas_runtime.compiler.files import Files, absolute, is_file, is_folder
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.planning import compile_manifest, manifest_in
from mas_runtime.compiler.request import Request
from mas_runtime.compiler.workspace import find_workspace
from mas_runtime.core.bundled import BUNDLED, LIBRARY
from mas_runtime.core.errors import ManifestError
from mas_runtime.core.problems import Place, Problem, display_path, suggest
from mas_runtime.core.secrets import Secrets
from mas_runtime.core.tools import normalize_name
from mas_runtime.evals.datasets import read_dataset
from mas_runtime.evals.items import LABELS, DatasetItem
from mas_runtime.evals.metrics import last_number
from mas_runtime.spec.plan import Plan

BUILT_IN_SUITE = LIBRARY / "evals" / "basics.yaml"
_MAX_RUNS = 1_000_000


@dataclass(frozen=True, slots=True)
class CompiledScenario:
    """One variant of the agent under test: a manifest compiled with a stack of overlays."""

    name: str
    plan: Plan
    secrets: Secrets
    overlays: Sequence[Path]
    flavour: str
    """The flavour's name or path, in the form that `--flavour` accepts."""
    description: str
    tags: Sequence[str]


@dataclass(frozen=True, slots=True)
class LoadedExperiment:
    """Everything a benchmark needs: each scenario is run on each item, `runs` times."""

    name: str
    description: str
    scenarios: Sequence[CompiledScenario]
    base: CompiledScenario
    """The baseline scenario, which the others are compared with."""
    items: Sequence[DatasetItem]
    runs: int
    parallel: int
    timeout: float
    pause: float
    method: str
    match: str
    judge_model: str
    warnings: Sequence[Problem]

    @property
    def size(self) -> int:
        return len(self.scenarios) * len(self.items) * self.runs


@dataclass(frozen=True, slots=True)
class ExperimentOverrides:
    """Command-line options, which override the experiment's file."""

    dataset: Path | None = None
    limit: int | None = None
    runs: int | None = None
    parallel: int | None = None
    timeout: float | None = None
    match: str | None = None
    judge: bool | None = None
    judge_model: str | None = None
    scenarios: Sequence[str] = ()


def load_experiment(path: Path, flags: Request, overrides: ExperimentOverrides) -> LoadedExperiment:
    """Loads an experiment file, applying `flags` to every scenario. Raises ManifestError with all problems found."""
    reader = _ExperimentReader(absolute(path / "experiment.yaml" if is_folder(path) else path), overrides)
    spec = reader.document()["experiment"]
    listed = list(spec["scenarios"])
    _check_names(listed, overrides.scenarios, reader.findings)
    scenarios, bases = [], []
    if spec and not spec["applications"].value and not reader.findings.failed:
        reader.findings.error(spec["applications"], "there is no application", "Add `- manifest: agent.yaml`.")
    for application in spec["applications"]:
        base = application["base_scenario"] or Node("baseline", application.place)
        if application["base_scenario"] and listed and base.text not in (names := [each["id"].text for each in listed]):
            reader.findings.warn(base, f"no scenario is called '{base.text}'", suggest(base.text, names))
        prefix = f"{application['manifest'].text.removeprefix('./')}:" if len(spec["applications"].value) > 1 else ""
        bases.append(prefix + base.text)
        for entry in listed or [Node({"id": base}, base.place)]:
            if not overrides.scenarios or entry["id"].text in overrides.scenarios:
                scenarios += reader.scenario(prefix, spec, application, entry, base.text, flags)
    return reader.experiment(spec, scenarios, bases)


def single_agent_experiment(request: Request, overrides: ExperimentOverrides) -> LoadedExperiment:
    """Builds the one-scenario experiment of `mas-lab evaluate`, on a dataset or on the built-in suite."""
    dataset = overrides.dataset or BUILT_IN_SUITE
    reader = _ExperimentReader(manifest_in(absolute(request.manifest)), dataclasses.replace(overrides, dataset=dataset))
    reader.refuse_an_experiment()
    flavour = request.flavour or reader.workspace_setting("flavour")
    scenarios = reader.compile("", dataclasses.replace(request, flavour=flavour or None), Node(None, Place("")))
    name = scenarios[0].name if scenarios else ""
    about = f"On {display_path(dataset)}." if overrides.dataset else "On the built-in suite."
    spec = Node.of({"name": name, "description": about, "run": {"n_runs": 1}}, Place("mas-lab evaluate"))
    return reader.experiment(spec, scenarios, [])


def _check_names(listed: list[Node], wanted: Sequence[str], findings: Findings) -> None:
    names = [entry["id"].text for entry in listed]
    for at, entry in enumerate(listed):
        if names[at] in names[:at]:
            findings.error(entry["id"], f"two scenarios are called '{names[at]}'", "Rename one of them.")
    for name in (each for each in wanted if each not in names):
        findings.error(Place("--scenario"), f"no scenario is called '{name}'", suggest(name, names))


class _ExperimentReader:
    """Turns an experiment's YAML into scenarios and items, collecting problems in `findings`."""

    def __init__(self, path: Path, overrides: ExperimentOverrides) -> None:
        self._path, self._overrides, self._files, self.findings = path, overrides, Files(), Findings()
        workspace = find_workspace(path.parent, self._files, self.findings)
        self._compilation = Compilation(path, self._files, self.findings, workspace)

    def document(self) -> Node:
        path, place = self._path, Place(str(self._path))
        if not is_file(path):
            raise ManifestError([Problem(place, *self._compilation.search().missing_file(path))])
        written = self._files.yaml(path, Findings())
        if written and written["kind"].text in ("Agent", "MAS"):
            remedy = "`mas-lab evaluate` takes an agent or a team."
            raise ManifestError([Problem(written["kind"].place, "this is not an experiment", remedy)])
        return self._files.checked(path, "experiment", self.findings) or Node(None, place)

    def refuse_an_experiment(self) -> None:
        written = self._files.yaml(self._path, Findings()) if is_file(self._path) else None
        if written and written["experiment"]:
            remedy = "Run it with `mas-lab benchmark run`."
            raise ManifestError([Problem(written["experiment"].place, "this is an experiment, not an agent", remedy)])

    def workspace_setting(self, key: str) -> Node:
        return self._compilation.workspace.setting("mas_lab", key)

    def scenario(
        self, prefix: str, spec: Node, application: Node, entry: Node, base: str, flags: Request
    ) -> list[CompiledScenario]:
        named = manifest_in(absolute(application["manifest"].text, self._path.parent))
        manifest = named if is_file(named) else self._compilation.existing_file(application["manifest"])
        overlays = self._overlays(application, entry, base)
        flavour = flags.flavour or entry["flavour"] or spec["default_flavour"]
        flavour = flavour or self.workspace_setting("benchmark_flavour") or self.workspace_setting("flavour")
        if manifest is None:
            return []
        request = dataclasses.replace(
            flags, manifest=manifest, overlays=[*overlays, *flags.overlays], flavour=flavour or None
        )
        return self.compile(prefix + entry["id"].text, request, entry)

    def compile(self, name: str, request: Request, entry: Node) -> list[CompiledScenario]:
        try:
            compiled = compile_manifest(request, self._files)
        except ManifestError as error:
            self.findings.extend(error.problems)
            return []
        self.findings.extend(compiled.warnings)
        plan, about = compiled.plan, entry["description"].text.strip()
        file = next(binding.target for binding in compiled.bindings if binding.kind == "flavour")
        flavour = plan.flavour if absolute(file).is_relative_to(BUNDLED / "flavours") else file
        name = name or plan.agents[plan.entry].name
        return [
            CompiledScenario(name, plan, compiled.secrets(), compiled.overlays, flavour, about, entry.get("tags", ()))
        ]

    def experiment(self, spec: Node, scenarios: list[CompiledScenario], bases: list[str]) -> LoadedExperiment:
        overrides, execution, evaluation = self._overrides, spec["execution"], spec["evaluation"]
        method, match = self._method(evaluation), overrides.match or evaluation.get("match", "word")
        items = self._items(spec["dataset"])
        self._check_scenarios(spec["scenarios"], scenarios, items)
        if method != "trace_only":
            self._check_truths(items, match)
        runs = overrides.runs or spec["run"].get("n_runs", 3)
        if (size := len(scenarios) * len(items) * runs) > _MAX_RUNS:
            cause = f"this makes {size:,} runs, which is over the limit of {_MAX_RUNS:,}"
            self.findings.error(
                Place("--runs") if overrides.runs else spec["run"], cause, "Use fewer runs, or --limit."
            )
        if self.findings.failed:
            raise ManifestError(self._compilation.problems())
        # The embedded model serves one request at a time, so parallel runs would only add queueing to their times.
        embedded = any(agent.endpoint.client == "embedded" for each in scenarios for agent in each.plan.agents.values())
        return LoadedExperiment(
            spec["name"].text,
            spec["description"].text.strip(),
            scenarios,
            next((each for each in scenarios if each.name in bases), scenarios[0]),
            items,
            runs,
            overrides.parallel or execution.get("parallel_scenarios", 1 if embedded else 4),
            overrides.timeout or execution.get("timeout", 300),
            execution.get("pause_between_runs", 0),
            method,
            match,
            overrides.judge_model or evaluation["judge_model"].text,
            self._compilation.problems(),
        )

    def _overlays(self, application: Node, entry: Node, base: str) -> list[Node]:
        """Resolves a scenario's overlays. A name is looked up in `configs_dir` first, and then in the usual places."""
        folder = absolute(application["configs_dir"].text or "overlays", self._path.parent)
        if application["configs_dir"] and not is_folder(folder):
            self.findings.warn(
                application["configs_dir"], f"there is no folder {display_path(folder)}", "Check the path."
            )
        files = [folder / name for name in self._files.listing(folder) if name.endswith((".yaml", ".yml"))]
        by_name = {normalize_name(path.stem): path for path in files} | {
            normalize_name(path.name): path for path in files
        }
        name, given = entry["id"], entry["overlays"]
        same_named_overlay = by_name.get(normalize_name(name.text))
        if not given:
            references = [name] if same_named_overlay or name.text != base else []
        else:
            groups = [given[key] for key in ("logic", "control", "infra")] if given.is_map else [given]
            references = [each["ref"] or each for group in groups for each in group]
            if same_named_overlay and not references:
                cause = f"{display_path(same_named_overlay)} is not applied, since this scenario's overlays are empty"
                self.findings.warn(given, cause, "Remove `overlays` to apply it.")
        return [each.with_value(str(by_name.get(normalize_name(each.text), each.text))) for each in references]

    def _method(self, evaluation: Node) -> str:
        method: str = evaluation.get("method", "metrics")
        if method == "user_emulation":
            self.findings.warn(evaluation["method"], "user_emulation has no effect", "Answers are judged by metrics.")
            method = "metrics"
        if self._overrides.judge is False:
            if self._overrides.judge_model:
                self.findings.warn(Place("--judge-model"), "this has no effect with --no-judge")
            return "metrics" if method == "llm_judge" else method
        if self._overrides.judge or self._overrides.judge_model:
            return "llm_judge"
        if evaluation["judge_model"] and method != "llm_judge":
            self.findings.warn(evaluation["judge_model"], "judge_model has no effect", "Set `method: llm_judge`.")
        if evaluation["match"] and method == "trace_only":
            self.findings.warn(evaluation["match"], "match has no effect", "trace_only judges nothing.")
        return method

    def _items(self, dataset: Node) -> list[DatasetItem]:
        given = self._overrides.dataset
        reference = Node(str(given), Place("--dataset")) if given else dataset["path"]
        path = self._compilation.existing_file(reference) if reference else None
        items = read_dataset(path, dataset["columns"], self.findings) if path else []
        for label, wanted in dataset["filter"].items():
            if label not in ("id", *LABELS):
                if not label.startswith("x-"):
                    self.findings.error(wanted, f"items have no '{label}'", suggest(label, ("id", *LABELS)))
                continue
            present = {value.casefold() for item in items for value in item.values(label)}
            values = {each.text.casefold() for each in wanted}
            kept = [item for item in items if values.intersection(map(str.casefold, item.values(label)))]
            report = self.findings.warn if kept else self.findings.error
            for value in sorted(values - present or (set() if kept else {""})) if items else ():
                report(wanted, f"no item has the {label} '{value}'", suggest(value, present))
            items = kept
        return items[: self._overrides.limit or dataset.get("limit")]

    def _check_truths(self, items: list[DatasetItem], match: str) -> None:
        if without_truth := [item for item in items if not item.is_judged]:
            cause = (
                f"{len(without_truth)} of {len(items)} items have no ground truth, so they do not count toward accuracy"
            )
            self.findings.warn(
                without_truth[0].place, cause, "Give each a `ground_truth`, or name its column in dataset.columns."
            )
        if match == "word" and (choice := next((item for item in items if {"a", "A"} & {*item.truths}), None)):
            cause = "the ground truth 'A' is also held by any answer with the word 'a'"
            self.findings.warn(choice.place, cause, "Ask for the letter alone, and use `match: exact`.")
        for item in items if match == "last_number" else ():
            if item.truths and all(last_number(truth) is None for truth in item.truths):
                cause = f"the ground truth of '{item.id}' is not a number"
                self.findings.error(item.place, cause, "Correct it, or use `match: word`.")

    def _check_scenarios(self, listed: Node, scenarios: list[CompiledScenario], items: list[DatasetItem]) -> None:
        seeded = next((item for item in items if item.memory_seeds), None)
        first: dict[str, CompiledScenario] = {}
        for at, each in enumerate(scenarios):
            identical = first.setdefault(each.plan.digest, each)
            if each.name in (other.name for other in scenarios[:at]):
                self.findings.error(listed, f"'{each.name}' is there twice", "List each manifest once.")
            elif identical is not each:
                cause = f"the scenarios '{identical.name}' and '{each.name}' are the same agent"
                self.findings.warn(listed, cause, "Any difference in their results is chance.")
            kinds = {agent.memory.type for agent in each.plan.agents.values() if agent.memory}
            if seeded and not kinds:
                self.findings.warn(seeded.place, f"memory_seeds have no effect in '{each.name}'", "It has no memory.")
            elif seeded and "semantic" in kinds and each.plan.engine != "local":
                cause = f"memory_seeds cannot reach the in-process memory that '{each.name}' has on its workers"
                self.findings.error(seeded.place, cause, "Use a store that they share, such as redis.")
