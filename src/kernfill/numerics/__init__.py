"""Linear algebra, solvers, threads and the cluster: arrays in, arrays out."""
