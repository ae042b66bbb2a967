"""How to install one of dclfw's extras.

dclfw is on no index and most users have no clone, so the command names the extra's own requirements.
"""

import re

_OF_AN_EXTRA = re.compile(r"""(?P<requirement>[^;]+?)\s*;\s*extra\s*==\s*['"](?P<extra>[^'"]+)['"]""")
_OTHER_EXTRAS = re.compile(r"dclfw\s*\[(?P<extras>.+)\]")


def how_to_install(extra: str) -> str:
    """Return a sentence that ends with the command that installs an extra."""
    requirements = _requirements_of(extra, _installed_extras())
    if not requirements:  # the code runs from a clone that is not installed, or that has gained the extra since
        return f'In the clone of dclfw, run: pip install ".[{extra}]"'
    quoted = " ".join(f'"{requirement}"' for requirement in requirements)
    return f"Run: pip install {quoted}"


def _installed_extras() -> dict[str, list[str]]:
    """Return the requirements of each extra of the installed dclfw, or nothing if dclfw is not installed."""
    from importlib import metadata  # which --help need not wait for

    try:
        lines = metadata.requires("dclfw") or []
    except metadata.PackageNotFoundError:
        return {}
    extras: dict[str, list[str]] = {}
    for line in lines:
        if match := _OF_AN_EXTRA.fullmatch(line):
            extras.setdefault(match["extra"], []).append(match["requirement"])
    return extras


def _requirements_of(extra: str, extras: dict[str, list[str]]) -> list[str]:
    """Return an extra's requirements, with each reference ``dclfw[other]`` replaced by those of the other extra."""
    requirements = []
    for requirement in extras.get(extra, []):
        if reference := _OTHER_EXTRAS.match(requirement):
            for other in reference["extras"].split(","):
                requirements += _requirements_of(other.strip(), extras)
        else:
            requirements.append(requirement)
    return list(dict.fromkeys(requirements))
