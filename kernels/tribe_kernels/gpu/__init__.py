"""The kernels behind `ops/`. A launcher takes an op's checked arguments, then the outputs to fill."""
