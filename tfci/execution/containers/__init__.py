"""The Docker engine, images and containers. No module outside this package touches the Docker SDK."""
