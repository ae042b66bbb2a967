"""The text of ``--help``, which is made from the commands' descriptions."""

import inspect
import textwrap

from dclfw.options.commands import COMMANDS, COMMANDS_BY_TASK
from dclfw.options.description import Option, Options, groups_of, options_in, own_config_keys

_WIDTH = 120
_FLAG_WIDTH = 29


def overview() -> str:
    """Return the commands under their tasks, each with its first sentence."""
    lines = [
        "usage: dclfw COMMAND [flags]",
        "",
        "Dense contrastive learning with pluggable positive-pair strategies.",
    ]
    for task, names in COMMANDS_BY_TASK.items():
        lines += ["", f"{task}:"]
        for name in names:
            first_sentence = _text_of(COMMANDS[name]).partition(". ")[0]
            lines.append(f"  {name:<10} {first_sentence}")
    lines += ["", "Start with `dclfw fit --config synthetic`. Each command has --help."]
    return "\n".join(lines)


def help_of(name: str) -> str:
    """Return one command's help: its own flags, and then those of each group that it shares."""
    description = COMMANDS[name]
    usage = f"usage: dclfw {name} {description.usage}".rstrip()
    sections = [f"{usage} [flags]"]
    for group in groups_of(description):
        sections.append(_section(_text_of(group), group))
    if description.word is not None:
        for choice, group in description.word.choices.items():
            sections.append(_section(f"{choice}: {_text_of(group)}", group))
    sections.append("--json prints one JSON object instead.")
    return "\n\n".join(sections)


def _text_of(group: type[Options]) -> str:
    return inspect.cleandoc(group.__doc__ or "")


def _section(heading: str, group: type[Options]) -> str:
    """Return a heading, and a line for each flag that a group declares itself."""
    lines = [heading]
    declared = inspect.get_annotations(group)
    for option in options_in(group):
        if option.name in declared:
            lines.append(_line(option.key, option.placeholder, option.help + _default_of(option)))
    for config_key in own_config_keys(group):
        lines.append(_line(config_key.key, config_key.placeholder, config_key.help))
    return "\n".join(lines)


def _default_of(option: Option) -> str:
    """Return the default in brackets, or nothing if the option is simply off by default."""
    if option.is_required:
        return " (required)"
    if option.default is None or option.default is False or option.takes_several:
        return ""
    if option.default is True:
        return " (true)"
    return f" ({option.default})"


def _line(key: str, placeholder: str, text: str) -> str:
    flag = f"  --{key} {placeholder}".ljust(_FLAG_WIDTH)
    return textwrap.fill(text, _WIDTH, initial_indent=f"{flag} ", subsequent_indent=" " * (_FLAG_WIDTH + 1))
