"""Fitted tables and relations: a predictor, its calibration, and how to read and write its data."""

from kernfill.model.migrations.pickles import first_release_model


def __getattr__(name: str) -> type:
    if name != "Model":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return first_release_model()
