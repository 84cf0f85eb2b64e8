import inspect

import typer
from hypothesis import example, given
from hypothesis import strategies as st

from mas_ctl.fast_args import parse_simple_args
from mas_ctl.program import build_app

APP = build_app("mas_ctl.cli", "", "chat")
CHAT = typer.main.get_command(APP).commands["chat"]
PARAMETERS = list(inspect.signature(APP.registered_commands[0].callback).parameters.values())
SPELLINGS = [name for each in CHAT.params for name in (*each.opts, *each.secondary_opts) if name.startswith("-")]
VALUES = ["a", "", "-q", "two words", "--", "--x=1", "5"]
PIECES = st.tuples(st.sampled_from(SPELLINGS)) | st.tuples(st.sampled_from(SPELLINGS), st.sampled_from(VALUES))


@given(st.lists(PIECES, max_size=3), st.integers(0, 3))
@example([("-q", "a"), ("-q", "-q"), ("--stream",), ("--no-stream",), ("--session", "a"), ("--session", "")], 0)
def test_whatever_it_reads_it_reads_as_typer_does(pieces, at):
    arguments = [word for piece in [*pieces[:at], (__file__,), *pieces[at:]] for word in piece]
    values = parse_simple_args(PARAMETERS, arguments)
    if values is not None:
        typers = CHAT.make_context("chat", list(arguments)).params
        assert values == {
            name: list(value) or None if isinstance(value, tuple | list) else value for name, value in typers.items()
        }


def test_the_usual_command_line_is_plain():
    values = parse_simple_args(PARAMETERS, [__file__, "-o", "a", "--overlay", "b", "--model", "m", "-v"])
    assert (values["overlays"], values["model"], values["verbose"]) == (["a", "b"], "m", True)
