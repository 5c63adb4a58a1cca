"""What users pickle: models, and estimators alone or in a pipeline. Each with what it is asked."""

import numpy as np
from sklearn.pipeline import make_pipeline

import kernfill as kf
from kernfill import estimators, kernels
from tests.samples import survey

MODELS = ("table-kernels", "ratings", "ratings-low-rank", "labels-string-kernel", "facts-spectral")


class Cubic(kernels.Polynomial):
    """A user's own kernel, which a model file cannot hold."""


def estimator_cases():
    """By name, an estimator, its inputs and its outputs."""
    truth, gappy = survey(36)
    X, labels = (truth[["height", "income"]].to_numpy() - [170, 20]) / 10, truth.group.to_numpy(str)
    flags = (X > 0).astype(int)
    words = ["cat", "dog", "hand", "tree", "road", "lamp"]
    letters = kernels.Substring(2, shortest=1).normalized()
    by_length = kernels.FromLoss(np.abs(np.subtract.outer(range(3), range(3))), sorted(set(labels)))
    imputer = estimators.KernelImputer(
        types={"answer": kf.Ordinal([1, 2, 3, 4, 5, 6]), "height": kf.Real(100, 250)},
        effort="quick",
        add_indicator=True,
    )
    own = estimators.KernelImputer(learner="mmr", kernel=Cubic(3) + kernels.RBF(), effort="quick")
    numbers = gappy[["height", "income", "answer"]].assign(constant=[1, np.nan] + [np.nan] * 34)
    structured = estimators.StructuredSVM
    return {
        "pipeline": (make_pipeline(imputer, estimators.KernelRidge()), numbers, truth.visits),
        "own kernel": (make_pipeline(own, estimators.SVR()), numbers, truth.visits),
        "svc": (estimators.SVC(kernels.RBF() + 1), X, labels),
        "kde of words": (estimators.KDE(letters, letters), words, [f"{word}s" for word in words]),
        "kde of vectors": (estimators.KDE(n_components=1), X, X**2),
        "mmr of sets": (estimators.MMR(), X, flags),
        "mmr with a loss": (estimators.MMR(output_kernel=by_length), X, labels),
        "multiclass": (structured(estimators.Multiclass()), X, labels),
        "multilabel": (structured(estimators.MultiLabel("training")), X, flags),
        "chain": (structured(estimators.Chain()), np.split(X, 6), np.split(labels, 6)),
    }


def predictions(fitted):
    return {
        name: np.ravel(fitted[name].predict(X)).tolist()
        for name, (_, X, _) in estimator_cases().items()
    }


def fitted_estimators():
    return {name: estimator.fit(X, y) for name, (estimator, X, y) in estimator_cases().items()}
