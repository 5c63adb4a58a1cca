"""Error and time on mixed tables, beside the usual imputers."""
