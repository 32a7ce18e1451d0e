"""The web app that runs a device in a phone's browser: its files, and their server."""
