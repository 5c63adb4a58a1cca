"""Fitted tables and relations: a predictor, its calibration, and how to read and write its data."""
