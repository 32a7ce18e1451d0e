"""The storage and the transport of a device that runs on CPython. A browser has its own."""
