"""A command with its options told from its arguments, so that no value can pass for an option."""

from dataclasses import dataclass

Option = tuple[str, str | None]  # its longest name, and its value unless it is a flag


@dataclass(frozen=True)
class Call:
    command: tuple[str, ...]
    options: tuple[Option, ...] = ()
    arguments: tuple[str, ...] = ()

    @property
    def words(self) -> tuple[str, ...]:
        options = [name if value is None else f"{name}={value}" for name, value in self.options]
        return *self.command, *options, "--", *self.arguments

    @property
    def names(self) -> set[str]:
        return {name for name, _ in self.options}
