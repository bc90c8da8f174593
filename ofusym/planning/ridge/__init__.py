"""Planning in many states: the bias is a quadratic plus ridge functions, fitted where the state goes."""
