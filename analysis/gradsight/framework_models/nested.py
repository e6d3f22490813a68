"""Batches and outputs: tensors in lists, tuples and dicts."""

import torch
from gradsight.modelling import for_each_option, is_certain, is_known


def map_tensors(data, function):
    """Applies the function to each tensor, and to each value that is not known."""

    def convert(one):
        if not is_known(one) or is_certain(isinstance(one, torch.Tensor)):
            return function(one)
        if is_certain(isinstance(one, dict)):
            return {key: map_tensors(value, function) for key, value in one.items()}
        if is_certain(isinstance(one, list)):
            return [map_tensors(value, function) for value in one]
        if is_certain(type(one) is tuple):
            return tuple(map_tensors(value, function) for value in one)
        return one

    return for_each_option(data, convert)
