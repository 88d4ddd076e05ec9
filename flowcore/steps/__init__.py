"""Business logic: plain arguments in, a value or an effect out. Steps know no state."""
