"""Checks of the predictors of relations."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kernfill.learners.base import Source
from kernfill.learners.baselines import Biases
from kernfill.model.consistency import ANY, checks, floats, indices, require, shaped, vectors
from kernfill.model.consistency.data import cells_of
from kernfill.model.consistency.tables import value_kernel_of
from kernfill.storable import STORED_CLASSES

if TYPE_CHECKING:
    from kernfill.data.observations import Entities, Observations
    from kernfill.learners.kronecker.predictor import LeastSquaresPredictor
    from kernfill.learners.kronecker.stage import Stage
    from kernfill.learners.links.graph.scorer import GraphScorer
    from kernfill.learners.links.logistic import KernelLogistic
    from kernfill.learners.links.scorer import LinkScorer
    from kernfill.learners.low_rank.features import Describer, Scaling
    from kernfill.learners.low_rank.predictor import LowRankPredictor
    from kernfill.learners.max_margin.machine import RelationMargins
    from kernfill.model.relation import RelationImputer

_LONGEST_PATH = 8


@checks("imputer.relation")
def _relation_imputer(imputer: RelationImputer) -> None:
    observed, predictor = imputer.observed, imputer.validated.predictor
    blank = cells_of(observed, imputer.blank)
    shaped(imputer.blank_parts, "b", blank, len(imputer.layout.values.names) if blank else ANY)
    require(imputer.layout.values.space.size == observed.space.size)
    vectors(imputer.diagonal, length=len(observed.space.scalars))
    if imputer.costs is not None:
        floats(imputer.costs, *[len(observed.space.scalars[0].points)] * 2)
    # These two predictors do not hold the cells, so they are compared with them here.
    if isinstance(predictor, Biases):
        size = vectors(predictor.mean, length=observed.space.size)
        for offsets, count in zip(predictor.offsets, observed.shape, strict=True):
            floats(offsets, count + 1, size)
    elif type(predictor) is STORED_CLASSES.get("low_rank.predictor"):
        _low_rank(imputer.validated.predictor, observed)


@checks("margin.relation")
def _margins(machine: RelationMargins) -> None:
    evidence, observed = machine.evidence, machine.evidence.observed
    floats(machine.coefficients, len(observed))
    require(evidence.batch_ends[-1] == len(observed))
    require(machine.choice.learners_per in (None, *range(len(observed.shape))))
    require([len(biases) - 1 for biases in evidence.centring.biases] == list(observed.shape))
    value_kernel_of(observed.space, evidence.value_kernel)
    if machine.learned is not None:
        for kernel, count in zip(machine.learned, observed.shape, strict=True):
            floats(kernel, count, count)


@checks("least_squares.stage")
def _stage(stage: Stage) -> None:
    size, scaling = stage.observed.space.size, stage.scaling
    vectors(scaling.centre, scaling.scale, scaling.low, scaling.high, length=size)
    for term in stage.design.context_terms:
        require(vectors(term.scales))
    if stage.reciprocity is not None:
        floats(stage.reciprocity.directions, size, vectors(stage.reciprocity.signs, length=size))
    if stage.completed is not None:
        for coordinates, members in zip(stage.completed, stage.problem.members, strict=True):
            floats(coordinates, len(members), ANY)


@checks("least_squares.predictor")
def _least_squares(predictor: LeastSquaresPredictor) -> None:
    stage, axes = predictor.stage, len(predictor.stage.observed.shape)
    floats(predictor.noise, floats(predictor.coefficients, *stage.problem.values.shape)[1])
    floats(predictor.spread.slopes, 2 * axes + vectors(predictor.spread.knots))
    rungs = {name for term in stage.design.context_terms for name in term.names}
    require(rungs == {name for name in predictor.weights if name.startswith("context ")})
    for own, which in zip(predictor.vectors, stage.observed.set_of_axis, strict=True):
        floats(own, len(stage.problem.members[which]), ANY)


@checks("low_rank.scaling")
def _scaling(scaling: Scaling) -> None:
    vectors(scaling.low, scaling.high, scaling.centre, scaling.scale)


def _low_rank(predictor: LowRankPredictor, observed: Observations) -> None:
    likelihood, values = predictor.likelihood, predictor.values
    outputs, rank = floats(likelihood.readout, ANY, ANY)
    floats(likelihood.readout_gram, rank * (rank + 1) // 2)
    require(likelihood.readout_gram.itemsize == 4, len(predictor.factors) == len(observed.shape))
    size = vectors(values.centre, values.scale, length=observed.space.size)
    floats(values.directions, size, outputs)
    for axis, factor in enumerate(predictor.factors):
        own, prior = factor.posteriors, factor.prior
        count = indices(factor.sources, observed.shape[axis] + 1, below=len(Source))
        floats(own.vectors, vectors(own.variances, own.noises, length=count), rank)
        for matrix in (factor.metric, factor.typical_covariance, prior.covariance):
            floats(matrix, rank, rank)
        features = 1 + _side_features(factor.describer, observed.entities(axis))
        floats(prior.coefficients, vectors(prior.ridges, length=features), rank)


def _side_features(describer: Describer, entities: Entities) -> int:
    raw = indices(describer.landmarks, ANY, below=len(entities)) * len(entities.similarities)
    raw += sum(1 if labels is None else vectors(labels) for labels in describer.labels)
    return floats(describer.components, vectors(describer.side_scaling.low, length=raw), ANY)[1]


@checks("network.logistic")
def _logistic(logistic: KernelLogistic) -> None:
    _, width = floats(logistic.bounds, 2, vectors(logistic.centre, logistic.scale))
    floats(logistic.coefficients, width + floats(logistic.landmarks, ANY, width)[0])


@checks("network.scorer")
def _link_scorer(scorer: LinkScorer | GraphScorer) -> None:
    for kernel, count in zip(scorer.side_kernels, scorer.observed.shape, strict=True):
        indices(kernel.references, ANY, below=count)


@checks("network.graph_scorer")
def _graph_scorer(scorer: GraphScorer) -> None:
    _link_scorer(scorer)
    (layers, nodes, _), recipe = scorer.stack.shape, scorer.recipe.graph
    require(scorer.stack.shared, recipe is not None and 2 <= recipe.longest <= _LONGEST_PATH)
    require(floats(scorer.vectors, nodes + layers, ANY)[1] % 2 == 0, scorer.vectors.itemsize == 4)
    _, units = floats(scorer.inputs, ANY, vectors(scorer.outputs) + 1)
    floats(scorer.biases, layers, units)
    # Last, since it reads the vectors. It is slow on a large graph, but every answer needs it.
    require(len(scorer.inputs) == len(scorer.features.topics))
