"""The routes, one module for each protocol. Each has `ROUTES`, whose handlers take a request's `Call`."""
