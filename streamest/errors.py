"""The one family of errors. It is defined with the connectors, which raise it too."""

from streamest_connectors.errors import UserError, suggestion

__all__ = ["UserError", "suggestion"]
