"""A generated table with free text."""

import numpy as np
import pandas as pd

GOODS = {
    "tools": ["hammer", "wrench", "drill"],
    "toys": ["doll", "puzzle"],
    "food": ["rice", "tea"],
}
MAKES = {"budget": 10, "classic": 30, "deluxe": 80}


def products(rows, seed=0):
    """The noun in a title gives the category. Its adjective and the weight add up to the price."""
    rng = np.random.default_rng(seed)
    category, make = rng.choice(list(GOODS), rows), rng.choice(list(MAKES), rows)
    numbers, weight = rng.permutation(10**5)[:rows], rng.uniform(1, 9, rows).round(2)
    titles = [
        f"{own.title()} {rng.choice(GOODS[kind])}, model {number}"
        for own, kind, number in zip(make, category, numbers, strict=True)
    ]
    price = np.array([MAKES[own] for own in make]) + 8 * weight + rng.normal(0, 2, rows)
    truth = pd.DataFrame({"title": titles, "category": category, "weight": weight, "price": price})
    hidden = (rng.random(truth.shape) < 0.2) & np.array([False, True, False, True])
    return truth, truth.mask(hidden)
