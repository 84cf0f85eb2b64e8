"""Tests, datasets and experiments."""

from __future__ import annotations

from typing import Any, Literal

from mas_runtime.spec.format.base import (
    REMOVE_IT,
    Anything,
    Block,
    Count,
    CountOrZero,
    FileReference,
    Metadata,
    NotNegative,
    Positive,
    Text,
    ignored,
)
from mas_runtime.spec.format.memory import MemorySeedBlock


class ItemMessage(Block):
    role: Literal["user", "assistant", "system"] = "user"
    """Who says it."""
    content: str
    """What is said."""


class Inputs(Block):
    user: str | list[str | ItemMessage]
    """The user's message, or one for each turn. Messages up to the last that is not the user's are history."""
    memory_seeds: list[Text | MemorySeedBlock] | None = None
    """Memories for this item alone."""
    hitl: Any = ignored("Set governance.hitl_mode in an overlay.")
    tool_fixtures: Any = ignored(REMOVE_IT)
    session_id: Any = ignored("Every run has a session of its own.")
    checkpoint: Any = ignored(REMOVE_IT)


class ExpectedCall(Block):
    tool: Text
    """A tool's name, a glob or `effect:write`."""
    args: Anything | None = None
    """The call has at least these arguments."""


class Assertions(Block):
    status: Literal["ok", "suspended", "stopped", "failed"] = "ok"
    """How the last turn ends."""
    calls: list[Text | ExpectedCall] | None = None
    """These tools are called in this order. Other calls may come between them."""
    not_called: Text | list[Text] | None = None
    """None of these tools runs."""
    contains: Text | list[Text] | None = None
    """The answer holds each of these, ignoring case and spacing."""
    not_contains: Text | list[Text] | None = None
    """The answer holds none of these."""
    regex: Text | list[Text] | None = None
    """Each of these regular expressions is found in the answer."""
    ground_truth: str | list[str] | None = None
    """A right answer holds this, or one of these, as a whole word."""
    output: Any = None
    """The answer is JSON with at least these fields."""
    max_llm_calls: CountOrZero | None = None
    """The most model calls that all turns may make together."""
    rubric: Text | list[Text] | None = None
    """Statements about the run that a model must judge to be true."""


class CaseBlock(Block):
    name: Text
    """Names the case in results, and its recording."""
    say: Text | list[Text]
    """The user's message, or one for each turn."""
    user: Text | None = None
    """As `chat --user`."""
    stubs: Anything | None = None
    """Results that stand in for tools, by a tool's name, a glob or a remote member's id."""
    approve: bool | None = None
    """The answer to every approval. Without it, a turn that needs one stays suspended."""
    expect: Assertions | None = None
    """What must hold for the case to pass."""


class AgentTestSpec(Block):
    manifest: Text | None = None
    """An Agent or a MAS, relative to this file. By default, the nearest `agent.yaml` or `mas.yaml`."""
    stack: Text | None = None
    """A stack of `config.yaml`, in place of `manifest`."""
    judge_model: Text | None = None
    """The model that judges rubrics. By default, the agent's."""
    cases: list[CaseBlock]
    """The cases."""


class AgentTest(Block):
    """Conversations with an agent, and what it must do in them."""

    apiVersion: Literal["mas/v1"]
    """The version of the format."""
    kind: Literal["Test"]
    """The kind of file."""
    metadata: Metadata
    """The test's name and labels."""
    spec: AgentTestSpec
    """The test."""


class Expectations(Assertions):
    tools: list[Text] | None = None
    """Tools that a good run uses. The share that it did use is its `tools_score`."""
    governance: Any = ignored(REMOVE_IT)
    metrics: Any = ignored(REMOVE_IT)


class ItemBlock(Block):
    id: Text
    """Names the item in results."""
    inputs: Inputs | None = None
    """What the agent is given."""
    prompt: str | None = None
    """An older spelling of `inputs.user`."""
    expectations: Expectations | None = None
    """What counts as right."""
    category: str | None = None
    """A label to filter by."""
    group: str | None = None
    """A label to filter by."""
    type: str | None = None
    """A label to filter by."""
    tags: list[str] | None = None
    """Labels to filter by."""
    metadata: Anything | None = None
    """Free fields."""


class DatasetSpec(Block):
    items: list[ItemBlock] | None = None
    """The items."""
    path: Text | None = None
    """A JSONL or CSV file that holds them, relative to this one."""


class Dataset(Block):
    """Questions for an experiment."""

    apiVersion: Literal["lab/v1"]
    """The version of the format."""
    kind: Literal["Dataset"]
    """The kind of file."""
    metadata: Metadata
    """The dataset's name and labels."""
    spec: DatasetSpec
    """The dataset."""


class SubjectBlock(Block):
    manifest: Text
    """An Agent or a MAS, relative to this file."""
    configs_dir: Text | None = None
    """The folder of the scenarios' overlays."""
    base_scenario: Text = "baseline"
    """The scenario that the others are compared with. It needs no overlay."""
    app: Any = ignored("Name the manifest.")


class OverlayGroups(Block):
    logic: list[Text | FileReference] | None = None
    """Applied first."""
    control: list[Text | FileReference] | None = None
    """Applied second."""
    infra: list[Text | FileReference] | None = None
    """Applied last."""


class ScenarioBlock(Block):
    id: Text
    """Names the scenario in results. Without `overlays`, it also names a file in `configs_dir`."""
    description: str | None = None
    """Shown in the report."""
    tags: list[str] | None = None
    """Shown in the report."""
    flavour: Text | None = None
    """A name or a file."""
    overlays: OverlayGroups | list[Text | FileReference] | None = None
    """Names or files, applied from left to right."""


class Columns(Block):
    id: Text | None = None
    """Names each item. By default, `id`, or else items are numbered."""
    query: Text | None = None
    """What the agent is asked. By default, `query`, `question`, `prompt` or `input`."""
    ground_truth: Text | None = None
    """What a right answer holds. By default, `ground_truth`, `expected`, `target` or `answer`."""


class DatasetChoice(Block):
    path: Text
    """A Dataset, JSONL or CSV file, relative to this one."""
    columns: Columns | None = None
    """The names that a CSV or JSONL file uses."""
    filter: dict[str, str | list[str]] | None = None
    """Keep the items whose `id`, `category`, `group`, `type` or `tags` have these values."""
    limit: Count | None = None
    """Keep the first so many."""
    name: Any = ignored("The path decides.")
    locator: Any = ignored("The path decides.")
    app: Any = ignored("The path decides.")


class Repeats(Block):
    n_runs: Count = 3
    """Runs of each item in each scenario."""
    pre: Any = ignored(REMOVE_IT)
    post: Any = ignored(REMOVE_IT)


class Pace(Block):
    parallel_scenarios: Count = 4
    """Runs at once. On the embedded model the default is 1."""
    timeout: Positive = 300
    """Seconds for one run."""
    pause_between_runs: NotNegative = 0
    """Seconds between one run's end and the start of the one that takes its place."""
    strategy: Any = ignored(REMOVE_IT)
    reset_state: Any = ignored("Every run starts clean.")
    emulation: Any = ignored(REMOVE_IT)
    design: Any = ignored(REMOVE_IT)


class Evaluation(Block):
    method: Literal["metrics", "llm_judge", "trace_only", "user_emulation"] = "metrics"
    """`metrics` judges by rules, `llm_judge` adds a model's scores, and `trace_only` judges nothing.
    `user_emulation` is read as `metrics`, with a warning."""
    match: Literal["word", "exact", "last_number"] = "word"
    """Whether a right answer holds the ground truth as a whole word, is nothing else, or has it as its last number."""
    judge_model: Text | None = None
    """The model of `llm_judge`. By default, the base scenario's."""


class ExperimentBlock(Block):
    name: Text
    """Names the experiment in its report."""
    description: str | None = None
    """Shown in the report."""
    default_flavour: Text | None = None
    """The flavour of scenarios that name none."""
    applications: list[SubjectBlock]
    """What is run."""
    scenarios: list[ScenarioBlock] | None = None
    """The overlay stacks to compare."""
    dataset: DatasetChoice
    """The questions."""
    run: Repeats | None = None
    """How often each is asked."""
    execution: Pace | None = None
    """How fast."""
    evaluation: Evaluation | None = None
    """How answers are judged."""
    application: Any = ignored("The report and plots are always made.")
    scenario: Any = ignored(REMOVE_IT)
    test: Any = ignored(REMOVE_IT)


class ExperimentFile(Block):
    """Scenarios, each run on every item of a dataset."""

    experiment: ExperimentBlock
    """The experiment."""
