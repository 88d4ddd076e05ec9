"""Models behind an API. A provider's module imports its SDK, so it is loaded only at the first call."""
