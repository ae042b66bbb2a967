"""Signatures as the text of tests/format1/api.yaml, and whether a later one takes every call of an earlier one."""

import inspect
from inspect import Parameter

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def parameters_of(thing):
    """The parameters of a function or a class. Those that a constructor hands on to dclfw's parents are keywords."""
    if not inspect.isclass(thing) or issubclass(thing, tuple):
        return [p for p in inspect.signature(thing).parameters.values() if p.name != "self"]
    first, *parents = (owner for owner in thing.__mro__ if "__init__" in vars(owner))
    found = parameters_of(first.__init__)
    for parent in parents:
        if not (found and found[-1].kind == Parameter.VAR_KEYWORD and parent.__module__.startswith("dclfw.")):
            break
        taken = {p.name for p in found[:-1]} | set(getattr(thing, "preset", ()))
        found[-1:] = [
            p if p.kind == Parameter.VAR_KEYWORD else p.replace(kind=Parameter.KEYWORD_ONLY)
            for p in parameters_of(parent.__init__)
            if p.name not in taken and p.kind != Parameter.VAR_POSITIONAL
        ]
    return found


def parse(text):
    """The parameters in a text such as ``(a, b=1, *, c=...)``, where ``...`` is a default that is no plain value."""
    return parameters_of(eval(f"lambda {text[1:-1]}: None"))


def breaks(old, new):
    """Say in which ways a call that fits the parameters ``old`` fails, or means something else, with ``new``."""
    by_name, kinds = {p.name: p for p in new}, {p.kind for p in new}
    problems = []
    for place, before in enumerate(old):
        now = by_name.get(before.name)
        if before.kind in _VARIADIC:
            if before.kind not in kinds:
                problems.append(f"{before} is gone")
        elif now is None:
            problems.append(f"{before.name} is gone")
        elif now.kind not in (before.kind, Parameter.POSITIONAL_OR_KEYWORD):
            problems.append(f"{before.name} is now {now.kind.description}")
        elif before.kind in _POSITIONAL and new.index(now) != place:
            problems.append(f"{before.name} has moved")
        elif not _keeps_default(before.default, now.default):
            problems.append(f"{before} is now {now}")
    known = {p.name for p in old}
    required = [p.name for p in new if p.default is p.empty and p.kind not in _VARIADIC]
    return problems + [f"{name} is new and required" for name in required if name not in known]


def _keeps_default(before, now):
    return before is Parameter.empty or (now is not Parameter.empty and (before is ... or before == now))
