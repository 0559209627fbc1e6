"""One module for each wire protocol or in-process model, imported only when a role uses it."""
