"""Domain-independent utilities: file I/O, input limits, formatting, parallelism, linear algebra and ONNX Runtime."""
