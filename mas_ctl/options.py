"""The options of every command that takes a manifest."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from mas_ctl.terminal.output import err
from mas_runtime.compiler.planning import Compiled, compile_manifest
from mas_runtime.compiler.request import Request

Manifest = Annotated[Path, typer.Argument(help="An Agent or a MAS, or a folder with agent.yaml or mas.yaml.")]
SessionName = Annotated[str, typer.Argument(help="The session.")]
Workspace = Annotated[Path | None, typer.Option(metavar="DIR", help="The session's workspace, if it is not this one.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]
Trace = Annotated[bool, typer.Option("--trace", help="Print every event on stderr.")]
Many = list[str] | None


@dataclass(frozen=True)
class StackOptions:
    """The options that choose a manifest's overlays, flavour and infra, or override its settings."""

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

    def request(self, manifest: Path) -> Request:
        """The compiler's input for `manifest` with these options."""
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

    def compile(self, manifest: Path) -> Compiled:
        """Compiles the manifest with these options, and prints the warnings."""
        compiled = compile_manifest(self.request(manifest))
        for warning in compiled.warnings:
            err(str(warning), style="warning")
        return compiled
