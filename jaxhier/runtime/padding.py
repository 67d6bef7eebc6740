"""Models in a few shapes, so that new data seldom compile. Padding is new groups, which count for nothing."""

from collections.abc import Sequence

import jax
import numpy as np

from jaxhier.errors import InputError
from jaxhier.models.contract import Model
from jaxhier.numerics.arrays import Array, is_traced, select, stack

TILE = 16  # groups; every padded length is a multiple of it


def on_host(model: Model) -> Model:
    """A model of JAX arrays as one of NumPy arrays."""
    if any(map(is_traced, jax.tree.leaves(model))):
        raise InputError("fit and fit_many give tables, so JAX cannot trace them. Use solve and summarize.")
    if model.y.dtype != np.float64:
        raise InputError(
            'JAX has rounded this model to float32. Call jax.config.update("jax_enable_x64", True) before building it.'
        )
    return model.replace(**vars(jax.tree.map(np.array, model)))


def bucket(size: int) -> int:
    """The padded length for `size` groups: a power of two from 16 or, past 1,024, at most a quarter more."""
    power = max(TILE, 1 << (size - 1).bit_length())
    return power if power <= 1024 else -(-size // (power // 8)) * (power // 8)


def packed_size(model: Model, groups: int, tight: bool = False) -> int:
    """Room for the summary of so many groups. Where `solve` compresses them first, more costs next to nothing."""
    rows = _top(model) + groups
    if tight and rows <= 4 * TILE:  # for a batch, which repays a shape of its own
        return -(-rows // TILE) * TILE
    if model.collapsible or type(model).compressed is Model.compressed or rows > 2**13:
        return bucket(rows)
    return next(size for size in (2**7, 2**10, 2**13) if rows <= size)


def packed_alone(model: Model) -> tuple[Model, np.ndarray | slice]:
    """A stack of one model's distinct groups, and the index of every group among them."""
    distinct, index = model.distinct()
    return packed([distinct], packed_size(model, len(distinct))), index


def trimmed(models: Model) -> Model:
    """Packed models with no more padding than `bucket` asks for."""
    size = bucket(_top(models) + int(np.count_nonzero(models.weights, axis=1).max()))
    return models.replace(**select(models.data, np.s_[:, :size]))


def padded(model: Model, rows: slice = slice(None), size: int | None = None) -> Model:
    """Some groups, then copies of the last that count for nothing, up to `size` or at most a quarter more."""
    start, stop, _ = rows.indices(len(model))
    step = max(TILE, (1 << (stop - start - 1).bit_length()) // 8)
    steps = np.arange(start, start + (size or -(-(stop - start) // step) * step))
    groups = model.take(np.minimum(steps, stop - 1), labelled=False)
    return groups.replace(weights=groups.weights * (steps < stop), coefficient_names=_numbered(model))


def packed(models: Sequence[Model], size: int) -> Model:
    """Models of one kind, stacked. Each has `size` groups, laid out like the rows of its summary.

    New groups hold the places of the hyperparameters and of a new group. Then come its own, then new ones again.
    """
    first = models[0]
    if len(models) == 1:
        return packed_stack(stack([first]), size)
    lengths = np.array([len(model) for model in models])
    own = (np.arange(size) >= _top(first)) & (np.arange(size) < _top(first) + lengths[:, None])
    data: dict[str, Array] = {name: np.concatenate([vars(model)[name] for model in models]) for name in first.data}
    filled = _new_groups(first, select(data, lengths.cumsum() - lengths), size)
    for name, values in data.items():
        filled[name][own] = values
    others = [name for name in first.leaf_names if name not in data]
    priors = stack([[vars(model)[name] for name in others] for model in models])
    return first.replace(**filled, **dict(zip(others, priors, strict=True)), coefficient_names=_numbered(first))


def packed_stack(models: Model, size: int) -> Model:
    """`packed`, for models that are stacked already."""
    filled = _new_groups(models, {name: values[:, 0] for name, values in models.data.items()}, size)
    for name, values in models.data.items():
        filled[name][:, _top(models) :][:, : values.shape[1]] = values
    return models.replace(**filled, coefficient_names=_numbered(models))


def _new_groups(model: Model, firsts: dict[str, Array], size: int) -> dict[str, np.ndarray]:
    """Columns of `size` new groups for each data set, given the data of its first group."""
    filled = {name: np.repeat(values[:, None], size, axis=1) for name, values in firsts.items()}
    for name, value in model.unobserved().items():
        filled[name][:] = value
    return filled


def _top(model: Model) -> int:
    return len(model.hyper) + 1


def _numbered(model: Model) -> tuple[str, ...]:
    """Names are static under JAX, so the user's own would compile every kernel again."""
    return tuple(map(str, range(len(model.coefficient_names))))
