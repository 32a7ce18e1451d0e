"""Machine learning on sensitive data."""
