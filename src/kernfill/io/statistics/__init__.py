"""SPSS and Stata files. ReadStat reads them; fills are patched into the cases, as bytes."""
