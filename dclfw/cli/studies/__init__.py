"""The paper's tables and figures. Each module has ``run(flags, directory)``, which gives a ``Findings``."""
