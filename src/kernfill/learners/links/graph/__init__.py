"""The route for a large graph: path rules, associations and a low-rank model, ranked together."""
