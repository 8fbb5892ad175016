"""Serve a local web app in which a person hears the lines of a corpus or an audit, and decides on them."""
