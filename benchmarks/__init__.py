"""scaleback beside its peers. docs/benchmarks.md explains the method and holds the figures."""
