"""The configuration's sections, one module each. `components.settings` puts them together."""
