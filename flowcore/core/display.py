"""Showing oneself in a notebook."""


class Displayable:
    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        from flowcore.viewer.notebook import bundle_of  # the one import upwards, and only a notebook makes it

        return bundle_of(self)
