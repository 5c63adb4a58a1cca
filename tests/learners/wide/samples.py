"""Generated wide tables."""

import numpy as np
import pandas as pd


def spectra(rows, columns, seed=0, share=0.2):
    """A few factors run through all columns, and each compound has three near copies."""
    rng = np.random.default_rng(seed)
    loadings = np.random.default_rng(1).normal(size=(3, columns))
    compounds = 0.6 * rng.normal(size=(rows, 3)) @ loadings + rng.normal(size=(rows, columns))
    values = compounds[:, np.arange(columns) // 3] + rng.normal(0, 0.1, (rows, columns))
    truth = pd.DataFrame(values).rename(columns="peak{:03}".format)
    return truth, truth.mask(rng.random(truth.shape) < share)
