"""Where typer's own help and usage errors would mislead."""

from typing import Any

from typer.core import TyperCommand, TyperGroup, TyperOption


def _with_bare_flags(parameters: list[Any]) -> list[Any]:
    """typer shows a flag as `--force <bool>`, as if it took a value."""
    for parameter in parameters:
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""
    return parameters


class Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))


class Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if ctx.parent and args[0] not in self.commands and not ctx.resilient_parsing:
            verbs = ", ".join(f"{ctx.info_name} {verb}" for verb in self.commands)
            ctx.fail(f"'{ctx.info_name} {args[0]}' is not a command. Try {verbs}.")
        return super().resolve_command(ctx, args)
