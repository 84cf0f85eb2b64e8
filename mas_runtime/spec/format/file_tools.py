"""The `params` of the `files` and `shell` tools, and the `sandbox` of a tool server."""

from __future__ import annotations

from mas_runtime.spec.format.base import Block, Text


class FileToolsBlock(Block):
    """The settings of `{name: files, params: ...}` under `tools`."""

    root: Text = "."
    """The folder that the tools stay in, relative to the file that names it."""
    write: bool = False
    """Adds `write_file` and `edit_file`."""


class ShellToolBlock(Block):
    """The settings of `{name: shell, params: ...}` under `tools`."""

    root: Text = "."
    """The folder that commands run in, relative to the file that names it."""
    write: bool = False
    """Lets commands change the files in `root`."""
    network: bool = False
    """Gives commands this machine's network."""
    read: list[Text] | None = None
    """More folders that commands can read."""
    env: dict[str, str] | None = None
    """The commands' variables. A value may be `env:VAR`, or hold `${VAR}`."""
    allowed: list[Text] | None = None
    """The only commands that may run, such as `git status` or `pytest *`. They run without a shell."""
    sandbox: bool = True
    """With `false`, commands can do all that mas-ctl's own user can."""


class ServerSandboxBlock(Block):
    read: list[Text] | None = None
    """Folders that the server can read, besides its working folder. They are relative to this file."""
    write: list[Text] | None = None
    """Folders that it can also change."""
    network: bool = False
    """Gives it this machine's network."""
