"""Fills and multiple imputation for rows in groups."""
