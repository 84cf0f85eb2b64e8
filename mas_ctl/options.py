"""The options of every command that takes a manifest."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from mas_ctl.terminal.output import err
from mas_runtime.compiler.files import Files, is_file, is_folder
from mas_runtime.compiler.planning import Compiled, compile_manifest, manifest_in
from mas_runtime.compiler.request import Request
from mas_runtime.compiler.stacks import stack_request

_MANIFEST_HELP = "An Agent or a MAS, or a folder with agent.yaml or mas.yaml. By default, the working folder."
Manifest = Annotated[Path | None, typer.Argument(help=_MANIFEST_HELP)]
LeadingManifest = Annotated[str | None, typer.Argument(metavar="manifest", help=_MANIFEST_HELP)]
"""An optional manifest before other arguments, which `StackOptions.split` tells apart."""
SessionName = Annotated[str, typer.Argument(help="The session.")]
Workspace = Annotated[Path | None, typer.Option(metavar="DIR", help="The session's workspace, if it is not this one.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]
Trace = Annotated[bool, typer.Option("--trace", help="Print every event on stderr.")]
Many = list[str] | None


@dataclass(frozen=True)
class StackOptions:
    """The options that name a stack, or choose a manifest's overlays, flavour and infra, or override its settings."""

    stack_name: Annotated[
        str | None, typer.Option("--stack", metavar="NAME", help="A stack of config.yaml, for the manifest and flags.")
    ] = None
    overlays: Annotated[
        Many, typer.Option("--overlay", "-o", metavar="FILE|NAME", help="Merge an overlay, left to right.")
    ] = None
    tools: Annotated[Many, typer.Option("--tool", metavar="NAME", help="Add a tool.")] = None
    skills: Annotated[Many, typer.Option("--skill", metavar="NAME", help="Add a skill.")] = None
    memory: Annotated[str | None, typer.Option(metavar="TYPE", help="Set spec.memory.")] = None
    plugins: Annotated[Many, typer.Option("--plugin", metavar="MOD:CLS", help="Add an event listener.")] = None
    pattern: Annotated[str | None, typer.Option(metavar="NAME", help="Set the design pattern.")] = None
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Set the main model.")] = None
    settings: Annotated[Many, typer.Option("--set", metavar="KEY=VALUE", help="Set a key of spec.context.")] = None
    flavour: Annotated[
        str | None, typer.Option("--flavour", "--flavor", metavar="NAME|FILE", help="How to run. By default, local.")
    ] = None
    infra_refs: Annotated[
        Many, typer.Option("--infra-ref", metavar="FILE|URL|standard:NAME", help="Where models and tool servers are.")
    ] = None

    def request(self, manifest: Path | None) -> Request:
        """The compiler's input: the stack, or else `manifest` or the working folder's, with these options."""
        if self.stack_name is None:
            return self._with_flags(manifest or _default_manifest())
        if manifest is not None or self._with_flags(Path()).adds_anything:
            cause = (
                "it takes the place of the manifest and its flags. Drop those, or list another stack in config.yaml."
            )
            raise typer.BadParameter(cause, param_hint="--stack")
        return stack_request(self.stack_name)

    def split(self, *arguments: str | None) -> tuple[Path | None, list[str]]:
        """Separates a LeadingManifest, if one was given, from the arguments after it."""
        given = [each for each in arguments if each is not None]
        if given and (len(given) == len(arguments) or (self.stack_name is None and _names_a_manifest(given[0]))):
            return Path(given[0]), given[1:]
        return None, given

    def split_text(self, first: str | None, second: str | None, name: str) -> tuple[Path | None, str]:
        """Like `split`, for a command that needs one argument, called `name`, after the manifest."""
        manifest, rest = self.split(first, second)
        if not rest:
            raise typer.BadParameter("it is missing.", param_hint=name)
        return manifest, rest[0]

    def _with_flags(self, manifest: Path) -> Request:
        context = []
        for setting in self.settings or ():
            key, equals, value = setting.partition("=")
            if not key.strip() or not equals:
                raise typer.BadParameter(f"{setting!r} is not KEY=VALUE.", param_hint="--set")
            context.append((key.strip(), value))
        return Request(
            manifest,
            overlays=self.overlays or (),
            flavour=self.flavour,
            infra_refs=self.infra_refs or (),
            tools=self.tools or (),
            skills=self.skills or (),
            memory=self.memory,
            plugins=self.plugins or (),
            pattern=self.pattern,
            model=self.model,
            context=context,
        )

    def compile(self, manifest: Path | None) -> Compiled:
        """Compiles the manifest with these options, and prints the warnings."""
        compiled = compile_manifest(self.request(manifest))
        for warning in compiled.warnings:
            err(str(warning), style="warning")
        return compiled


def manifest_here() -> Path | None:
    """The working folder's agent.yaml or mas.yaml."""
    return path if is_file(path := manifest_in(Path())) else None


def _default_manifest() -> Path:
    if manifest := manifest_here():
        return manifest
    cause = "this folder has no agent.yaml or mas.yaml, so name one, or give --stack NAME."
    raise typer.BadParameter(cause, param_hint="MANIFEST")


def _names_a_manifest(argument: str) -> bool:
    path = Path(argument)
    if is_folder(path):
        return is_file(manifest_in(path))
    if is_file(path) and re.search(r"\bspec\W*:", text := Files().loose_text(path)) and "apiVersion" in text:
        return True
    # A mistyped path must not be taken for a memory or a field, but a sentence may well end in a file's name.
    return path.suffix in (".yaml", ".yml") and (is_file(path) or " " not in argument)
