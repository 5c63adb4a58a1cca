"""The learners of relations: plainer names, and the constants that their answers depend on."""

from kernfill.model.migrations import Graph, Record


def migrate(graph: Graph) -> None:
    distances = Record("least_squares.distances", value_prior=10, rarity_prior=5, pattern_rank=20)
    graph.add_fields("least_squares.design", distances=distances)
    graph.add_fields("least_squares.reciprocity", most_strength=0.8)
    graph.add_fields("least_squares.spread", noise_cells=5, halving_cells=3)

    graph.add_fields("low_rank.likelihood", noise_cells=12)
    graph.rename_fields("low_rank.beliefs", doubts="variances")
    graph.rename_fields("low_rank.factor", beliefs="posteriors")
    graph.rename_class("low_rank.beliefs", "low_rank.posteriors")

    for scorer in graph.records("network.scorer"):
        scorer["seed"] = scorer["plan"]["seed"]
    unused = "seed", "folds", "episodes", "ones", "landmarks", "graded_cells"
    graph.drop_fields("network.plan", *unused)
    graph.add_fields("network.plan", decays=(2.0, 3.0), layer_ridges=(10.0, 3.0), side_rank=32)
    graph.add_fields("network.plan", unlisted_share=0.7, neighbour_power=5, rule_priors=(2, 10))
    graph.add_fields("network.likeness", decay=2.0, neighbours=24, cells_compared=200)
    graph.add_fields("network.likeness", least_chance=0.02)
    graph.add_fields("network.plan", rule_entries=20_000_000)
    graph.add_fields("network.blend", decay=0.45)
    graph.add_fields("network.listing", cap=8)
    graph.rename_fields("network.scorer", plan="recipe", likeness="side_kernels", blend="logistic")
    graph.rename_fields("network.predictor", listing="calibration")
    graph.rename_class("network.plan", "network.recipe")
    graph.rename_class("network.likeness", "network.side_kernel")
    graph.rename_class("network.blend", "network.logistic")
    graph.rename_class("network.listing", "network.calibration")
