"""Table models and margin learners hold the constants that their answers depend on."""

from kernfill.model.migrations import Graph


def migrate(graph: Graph) -> None:
    graph.add_fields("table.number-coding", rank_share=0.6)
    graph.add_fields("table.label-coding", most_classes=64, most_features=32)
    graph.add_fields("table.coding", indicators=(7, 32))
    graph.add_fields("table.density", variance_cap=30.0)
    graph.add_fields("margin.centring", prior_cells=5.0, reach=6.0, rank=128)
    graph.add_fields("margin.evidence", landmarks=600)
    graph.add_fields("margin.rows", farthest=4.0, most_labels=50)
