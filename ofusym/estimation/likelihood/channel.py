"""A channel is one kind of observation with its own density. Compiled passes add up all of a model's.

Sums are kept by part. Part 0 is the likelihood proper. An equation with no noise of its own has a part
to itself, holding a plain sum of squares that the caller weighs. A part is a row: the number of terms,
the loss, the gradient, then the lower triangle of the information.
"""

from typing import Any

from ofusym.runtime.jit import compiled
from ofusym.runtime.structs import Doubles, Struct
from ofusym.runtime.tiles import LANES, at, call

COUNT, LOSS, GRADIENT = range(3)
# What a channel is asked for: its loss; to remember its law at theta; the divergence from the law remembered.
PLAIN, REFERENCE, DIVERGENCE = range(3)


class Batch(Struct):
    """Up to LANES consecutive records at one theta, and where their terms go."""

    count: int
    records: Doubles
    stride: int  # between the rows of `records`
    weights: Doubles
    purpose: int
    theta: Doubles
    parameters: int
    carry: Doubles  # what the channel keeps from one record to the next, such as a filter
    sums: Doubles
    width: int  # of a part; GRADIENT if no slopes are wanted
    # If `is_gauged`, each term's loss, less any log of a scale, is compared with its part's `allowed`.
    is_gauged: bool
    allowed: Doubles
    is_surprised: bool
    misfit: float  # the sum of those losses in part 0


class Channel(Struct):
    add: int  # the address of a routine that takes `data` and a Batch
    data: int
    carry: int  # where its share of the carry starts


class Channels(Struct):
    size: int
    members: list[Channel]
    batch: Batch  # each pass fills it in
    ones: Doubles


as_channels = Channels.viewer()


@compiled
def add_sums(
    address: int,
    table: Any,
    first: int,
    last: int,
    weights: Any,
    has_reference: bool,
    thetas: Any,
    carry: Any,
    sums: Any,
    allowed: Any,
) -> tuple[bool, float]:
    """Add columns `first` to `last` to `sums[k]` at `thetas[k]`, moving `carry[k]` on.

    `weights` may be empty. With a reference, which is `thetas[0]` and has no sums, each loss is the
    divergence from it. Unless `allowed` is empty, it returns the batch's gauges.
    """
    channels = as_channels(address)
    batch = channels.batch
    batch.stride, batch.parameters, batch.width = table.shape[1], thetas.shape[1], sums.shape[2]
    batch.is_gauged, batch.allowed, batch.is_surprised, batch.misfit = len(allowed), at(allowed, 0), 0, 0.0
    for start in range(first, last, LANES):
        batch.count, batch.records = min(LANES, last - start), at(table, start)
        batch.weights = at(weights, start) if len(weights) else channels.ones
        for k in range(len(thetas)):
            batch.purpose = (DIVERGENCE if k else REFERENCE) if has_reference else PLAIN
            batch.theta = at(thetas, k * thetas.shape[1])
            batch.sums = at(sums, (k - has_reference) * sums.shape[1] * sums.shape[2])
            for c in range(channels.size):
                batch.carry = at(carry, k * carry.shape[1] + channels.members[c].carry)
                call(channels.members[c].add, channels.members[c].data, batch)
    return batch.is_surprised != 0, batch.misfit
