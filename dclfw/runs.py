"""Every command of ``dclfw`` as a function.

Each flag is a key of ``overrides``, whose values may also be live objects. The functions return typed results, raise
``UserError`` for a mistake, and never exit the process.
"""

__all__ = []
