"""Multiple imputation by chained mixed regressions, for rows in groups and for visits."""
