"""Optimizers, schedules and the gentle training of pretrained weights."""
