"""`config.yaml`, of a workspace or of a user."""

from __future__ import annotations

from typing import Any, Literal

from mas_runtime.spec.format.agent import WindowType
from mas_runtime.spec.format.base import REMOVE_IT, Block, NotNegative, OptionalMetadata, Text, ignored


class CtlSettings(Block):
    flavour: Text = "local"
    """The flavour when no flag names one."""
    env: Text | None = None
    """A further `.env` file, relative to this one."""
    deployment: Any = ignored("The flavour decides how agents run.")
    runtime_id: Any = ignored(REMOVE_IT)
    runtime_profile: Any = ignored(REMOVE_IT)


class LabSettings(Block):
    flavour: Text | None = None
    """The flavour of `mas-lab` runs when nothing else names one."""
    benchmark_flavour: Text | None = None
    """The same, for `mas-lab benchmark` alone."""


class Defaults(Block):
    model: Text | None = None
    """The model of an agent that names none, ahead of infra's default."""
    design_pattern: Text | None = None
    """The pattern of an agent that names none."""
    context_manager: WindowType | None = None
    """The context manager of an agent that names none."""


class StackBlock(Block):
    manifest: Text
    """An Agent or a MAS, relative to this file."""
    overlays: list[Text] | None = None
    """Applied from left to right."""
    flavour: Text | None = None
    """A name or a file."""
    infra_refs: list[Text] | None = None
    """As `--infra-ref`."""
    recordings: list[Text] | None = None
    """Files or globs to replay."""
    tests: list[Text] | None = None
    """Tests, as files, folders or globs, whose recorded cases `check` runs."""
    require: Require | None = None
    """Rules for this stack alone, in addition to the workspace's."""


class Require(Block):
    approval_for: list[Text] | None = None
    """Tools, as names, globs or `effect:write`, that a person must approve."""
    forbid_tools: list[Text] | None = None
    """Tools, as names, globs or `effect:write`, that no agent may have."""
    guard_untrusted: bool = False
    """Refuse a stack in which untrusted text can reach a call that writes or is outbound, with nobody asked."""
    max_cost_usd: NotNegative | None = None
    """The highest cost budget that a turn may have."""


class GitLibrary(Block):
    git: Text
    """The repository's URL, or its path from this file."""
    rev: Text
    """A tag, branch or commit. `mas-ctl lock` pins it to a commit."""


class Config(Block):
    """Settings for a workspace, or in `$XDG_CONFIG_HOME/mas/` for a user."""

    apiVersion: Literal["mas.config/v1"] | None = None
    """The version of the format."""
    kind: Literal["UserConfig", "WorkspaceConfig"] | None = None
    """The kind of file."""
    metadata: OptionalMetadata | None = None
    """Its name and labels."""
    default_infra: Text | list[Text] | None = None
    """Infra for every run, over `standard:production`."""
    infra_refs: Text | list[Text] | None = None
    """Infra for every run, over `default_infra`."""
    mas_ctl: CtlSettings | None = None
    """Settings of `mas-ctl`."""
    mas_lab: LabSettings | None = None
    """Settings of `mas-lab`."""
    defaults: Defaults | None = None
    """What agents get when they do not say."""
    manifest_libraries: dict[str, Text | GitLibrary] | None = None
    """Folders or git repositories by name, so that `NAME:path` refers into one."""
    stacks: dict[str, StackBlock] | None = None
    """The combinations that `mas-ctl check` checks, and that `--stack` runs."""
    require: Require | None = None
    """Rules that no overlay or flag can weaken."""
    infra_interceptors: Any = ignored(REMOVE_IT)
    aliases: Any = ignored(REMOVE_IT)
    paths: Any = ignored("Folders follow the XDG variables.")
    runs_dir: Any = ignored("Sessions are kept under $XDG_STATE_HOME/mas.")
    cache_dir: Any = ignored("Caches are kept under $XDG_CACHE_HOME/mas.")
    labs_dir: Any = ignored("Name the folder with -o.")
