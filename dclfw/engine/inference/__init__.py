"""The steps of ``score``, ``predict`` and ``embed``, which run a frozen network over images without a trainer.

These modules go through the images and keep the folder of results. The computing is in ``features``, ``prediction``
and ``evaluation``.
"""
