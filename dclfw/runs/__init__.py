"""Every command of ``dclfw`` as a function.

Each flag is a key of ``overrides``, whose values may also be live objects. The functions return typed results, raise
``UserError`` for a mistake, and never exit the process.
"""

from typing import TYPE_CHECKING

from dclfw.lazy import lazy_names

if TYPE_CHECKING:
    from dclfw.runs.catalog import configs, plugins, settings
    from dclfw.runs.dashboards import dashboard
    from dclfw.runs.diagnosing import doctor
    from dclfw.runs.embedding import embed
    from dclfw.runs.evaluating import evaluate
    from dclfw.runs.fitting import fit, validate
    from dclfw.runs.inspecting import inspect
    from dclfw.runs.models import export, score
    from dclfw.runs.predicting import predict
    from dclfw.runs.results import Comparison, Diagnosis, Result, Run
    from dclfw.runs.surveying import data
    from dclfw.studies.comparing import compare
    from dclfw.studies.reproducing import reproduce
else:
    __all__, __getattr__, __dir__ = lazy_names(__name__, __file__)
