"""Sizes past which a model is refused at once. The language reference lists them."""

FILE_BYTES = 1_000_000
BRACKET_DEPTH = 50
EXPRESSION_DEPTH = 80
ARRAY_ENTRIES = 40_000
VARIABLES = 200  # states, actions, limits and draws of noise, each
CHOICES = 10_000
WHOLE_NUMBER = 1e15  # an end or the start of a state; doubles count exactly a little further
POLICY_CHOICES = 1_000  # of an action that a formula sets, since each event compares it with them all
OPERATIONS = 200_000  # in one expression with every `let` written out, and in building a whole model
NUMBER_DIGITS = 400
EXACT_BITS = 20_000
DEGREE = 1_000
