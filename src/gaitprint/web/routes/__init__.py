"""HTTP routes, with one module per resource.

FastAPI derives a route's operation ID and summary from its `name`, and its parameters from the handler's signature.
Both are part of the public interface.
"""
