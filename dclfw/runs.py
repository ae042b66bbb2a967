"""Every command of ``dclfw`` as a function.

Each flag is a key of ``overrides``, whose values may also be live objects. The functions return typed results, raise
``UserError`` for a mistake, and never exit the process.
"""

from dclfw.commands.compare import compare
from dclfw.commands.configs import configs
from dclfw.commands.dashboard import dashboard
from dclfw.commands.data import data
from dclfw.commands.doctor import doctor
from dclfw.commands.embed import embed
from dclfw.commands.evaluate import evaluate
from dclfw.commands.export import export
from dclfw.commands.fit import fit
from dclfw.commands.inspect import inspect
from dclfw.commands.plugins import plugins
from dclfw.commands.predict import predict
from dclfw.commands.reproduce import reproduce
from dclfw.commands.score import score
from dclfw.commands.suggest import suggest
from dclfw.commands.validate import validate
from dclfw.engine.print_config import settings
from dclfw.engine.results import Comparison, Diagnosis, Result, Run

__all__ = [
    "Comparison",
    "Diagnosis",
    "Result",
    "Run",
    "compare",
    "configs",
    "dashboard",
    "data",
    "doctor",
    "embed",
    "evaluate",
    "export",
    "fit",
    "inspect",
    "plugins",
    "predict",
    "reproduce",
    "score",
    "settings",
    "suggest",
    "validate",
]
