"""All that touches the outside world: models, search, tools and middleware."""
