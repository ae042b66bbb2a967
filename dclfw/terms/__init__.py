"""A loss term, which joins a sampler, a strategy, heads and a loss."""
