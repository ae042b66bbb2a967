"""Fitting a head to a frozen model's features."""
