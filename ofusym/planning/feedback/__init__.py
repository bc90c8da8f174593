"""Output feedback: the policy of the fully observed model, played on the estimate of a filter."""
