"""From the sites' updates to the next model: pure functions on flat float32 arrays.

Each registry maps the name that a job gives to a `module:function`, which is imported when it is first used.
"""

AGGREGATORS = {
    "mean": "ldct_protocol.aggregation.aggregators:compute_weighted_mean",
    "median": "ldct_protocol.aggregation.aggregators:compute_median",
    "trimmed-mean": "ldct_protocol.aggregation.aggregators:compute_trimmed_mean",
}
"""The values of `aggregation.combine`. Each is an `Aggregator`."""

SERVER_OPTIMISERS = {
    "momentum": "ldct_protocol.aggregation.server_optimisers:compute_nesterov_step",
    "fedavg": "ldct_protocol.aggregation.server_optimisers:compute_fedavg_step",
    "adam": "ldct_protocol.aggregation.server_optimisers:compute_fedadam_step",
}
"""The values of `aggregation.strategy`. Each is a `ServerOptimiser`."""
